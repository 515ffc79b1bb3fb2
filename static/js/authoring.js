// The editor's line numbers, with a mark at each mistake. The pages work without this.
(() => {
  const text = document.getElementById("text");
  if (!text) return;
  const gutter = document.querySelector(".gutter");
  const lines = () => text.value.split("\n");

  document.addEventListener("click", (event) => {
    const link = event.target.closest("[data-line]");
    if (!link) return;
    event.preventDefault();
    const index = Number(link.dataset.line) - 1;
    const start = lines().slice(0, index).reduce((length, line) => length + line.length + 1, 0);
    text.focus();
    text.setSelectionRange(start, start + (lines()[index] ?? "").length);
    text.scrollTop = index * parseFloat(getComputedStyle(text).lineHeight) - text.clientHeight / 2;
  });

  if (!gutter) return;
  const numbers = gutter.firstElementChild;
  const follow = () => (numbers.style.transform = `translateY(${-text.scrollTop}px)`);
  const draw = () => {
    const marked = new Set([...document.querySelectorAll("[data-line]")].map((link) => Number(link.dataset.line)));
    numbers.innerHTML = lines()
      .map((_, index) => (marked.has(index + 1) ? `<mark>${index + 1}</mark>` : index + 1))
      .join("\n");
    follow();
  };
  gutter.hidden = false;
  text.addEventListener("scroll", follow);
  text.addEventListener("input", draw);
  document.addEventListener("htmx:afterSwap", draw);
  document.addEventListener("htmx:afterRequest", (event) => {
    document.getElementById("stale")?.toggleAttribute("hidden", Boolean(event.detail.successful));
  });
  draw();
})();
