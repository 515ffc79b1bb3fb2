// The server writes times in UTC. This shows them in the reader's own zone, also in what htmx brings in later.
(() => {
  const day = { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit", timeZoneName: "short" };

  function localise() {
    for (const element of document.querySelectorAll("time[data-local]")) {
      const moment = new Date(element.dateTime);
      const year = moment.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
      const text = moment.toLocaleString(undefined, { ...day, year });
      if (element.dataset.local === "title") element.title = text;
      else element.textContent = text;
      delete element.dataset.local;
    }
  }

  localise();
  document.addEventListener("htmx:afterSwap", localise);
})();
