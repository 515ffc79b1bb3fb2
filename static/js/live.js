// Parts of a page that poll: say when they have gone stale, and never pull the page from under the reader.
(() => {
  const stale = (is) => document.getElementById("stale")?.toggleAttribute("hidden", !is);
  const polls = (event) => event.detail.elt.hasAttribute("data-live");

  document.addEventListener("htmx:beforeRequest", (event) => {
    if (polls(event) && document.hidden) event.preventDefault();
  });

  document.addEventListener("htmx:afterRequest", (event) => {
    if (polls(event)) stale(!event.detail.successful);
  });

  let scrolled = [];
  document.addEventListener("htmx:beforeSwap", (event) => {
    const { xhr, target, requestConfig } = event.detail;
    if (!target.hasAttribute("data-live")) return;
    if (new URL(xhr.responseURL).pathname !== new URL(requestConfig.path, location).pathname) {
      // The session has ended, and the answer is the sign-in page.
      event.detail.shouldSwap = false;
      location.reload();
    }
    const selection = getSelection();
    if (!selection.isCollapsed && target.contains(selection.anchorNode)) event.detail.shouldSwap = false;
    scrolled = [...target.querySelectorAll(".scroller[id]")].map((box) => [box.id, box.scrollLeft]);
  });

  document.addEventListener("htmx:afterSwap", () => {
    for (const [id, left] of scrolled.splice(0)) document.getElementById(id)?.scrollTo({ left });
  });
})();
