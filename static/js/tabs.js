// On a phone the tabs scroll sideways, and the current one may start out of sight.
(() => {
  const tab = document.querySelector(".tabs [aria-current]");
  tab?.parentElement.scrollTo({ left: tab.offsetLeft + (tab.offsetWidth - innerWidth) / 2 });
})();
