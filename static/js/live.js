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

  // A swap between a press and its release would swallow the click.
  let pressed = false;
  document.addEventListener("pointerdown", ({ button }) => (pressed = button === 0));
  for (const release of ["pointerup", "pointercancel"]) document.addEventListener(release, () => (pressed = false));

  let shown = "";
  let scrolled = [];
  document.addEventListener("htmx:beforeSwap", ({ detail }) => {
    const { xhr, target, serverResponse } = detail;
    if (!target.hasAttribute("data-live") || !detail.shouldSwap) return;
    const selection = getSelection();
    const busy = pressed || (!selection.isCollapsed && target.contains(selection.anchorNode));
    const last = xhr.status === 286; // htmx stops polling after this one
    detail.shouldSwap = last || (serverResponse !== shown && !busy);
    if (!detail.shouldSwap) return;
    shown = serverResponse;
    scrolled = [...target.querySelectorAll(".scroller[id]")].map((box) => [box.id, box.scrollLeft]);
  });

  document.addEventListener("htmx:afterSwap", () => {
    for (const [id, left] of scrolled.splice(0)) document.getElementById(id)?.scrollTo({ left });
  });
})();
