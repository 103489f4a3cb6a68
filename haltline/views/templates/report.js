// This is the report's only script. It filters what the file holds, and opens a unit that a row links to.
if (document.body.classList.contains("report")) {
  const all = (within, selector) => [...within.querySelectorAll(selector)];
  const folded = text => text.normalize().toLowerCase().replace(/\s+/g, " ").trim();
  const filterBy = (id, show) => {
    const part = document.getElementById(id);
    const apply = () => show(part, folded(part.querySelector(".filters input").value));
    part?.querySelector(".filters").addEventListener("input", apply);
  };

  filterBy("results", (part, text) => {
    const state = part.querySelector("select").value;
    const rows = all(part, "tbody");
    for (const row of rows) {
      const words = [row.dataset.units, ...all(row, "th, td").map(cell => cell.textContent)].join(" ");
      row.hidden = !folded(words).includes(text) || (state !== "" && !row.dataset.states.split(" ").includes(state));
    }
    for (const box of all(part, ".scroll")) box.hidden = !box.querySelector("tbody:not([hidden])");
    const count = rows.filter(row => !row.hidden).length;
    part.querySelector("[role=status]").textContent = text || state ? `${count} of the ${rows.length} rows in this file` : "";
  });

  filterBy("units", (part, text) => {
    for (const unit of all(part, ".unit")) unit.hidden = !folded(unit.firstElementChild.textContent).includes(text);
    for (const group of all(part, ".group, .further")) {
      group.hidden = !group.querySelector(".unit:not([hidden])");
      if (text) group.open = true;
    }
  });

  document.addEventListener("click", ({ target }) => {
    const link = target.closest("a") ?? (getSelection().isCollapsed ? target.closest("tbody")?.querySelector(".opens") : null);
    const unit = link && document.getElementById(link.getAttribute("href")?.slice(1));
    if (!unit?.matches(".unit")) return;
    for (let fold = unit; fold; fold = fold.parentElement.closest("details")) Object.assign(fold, { open: true, hidden: false });
    unit.scrollIntoView();
  });
}
