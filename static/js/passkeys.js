// Runs the browser's passkey dialogue for a form, then posts the credential in it.
for (const form of document.querySelectorAll("form[data-passkey]")) {
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const options = JSON.parse(document.getElementById("passkey-options").textContent);
    try {
      const credential = form.dataset.passkey === "create"
        ? await webauthnJSON.create(options.creation_options)
        : await webauthnJSON.get(options.request_options);
      form.elements.credential.value = JSON.stringify(credential);
      form.submit();
    } catch {
      form.querySelector(".notice[hidden]")?.removeAttribute("hidden");
    }
  });
}
