// Keeps the approve button in step with the form. The server checks again, so the page works without this.
(() => {
  const form = document.getElementById("request");
  const byId = (id) => document.getElementById(id);
  const offer = byId("offer");

  form.addEventListener("input", ({ target }) => {
    if (!offer || !target.closest(".terms")) return;
    byId("approve")?.setAttribute("disabled", "");
    htmx.trigger(offer, "narrowed");
  });
  for (const failure of ["htmx:sendError", "htmx:responseError"]) {
    form.addEventListener(failure, () => byId("approve")?.removeAttribute("disabled"));
  }

  form.querySelector('a[href="#limits"]')?.addEventListener("click", () => (byId("part").open = true));

  const zone = byId("start-zone");
  const here = Intl.DateTimeFormat().resolvedOptions().timeZone;
  if (zone && !byId("start-at").value && [...zone.options].some(({ value }) => value === here)) zone.value = here;

  form.addEventListener("change", ({ target }) => {
    if (target.matches("#items select")) byId("show-items").click();
  });
  form.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !event.target.matches("input")) return;
    event.preventDefault();
    if (event.target.id === "q") byId("show-items").click();
  });

  // A rejection asks once for its reason. The server asks too, but never on a mailed link's page.
  form.addEventListener("submit", (event) => {
    const { comment, asked_why: asked } = form.elements;
    if (event.submitter?.id !== "reject" || comment.value.trim() || asked.value) return;
    event.preventDefault();
    asked.value = "yes";
    byId("comment").open = true;
    byId("why").hidden = false;
    comment.focus();
  });
})();
