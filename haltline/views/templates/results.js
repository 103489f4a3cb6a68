// The table of results asks for one step of a search after another, and its rows are chosen with j and k.
{
  let changedFilter = false;

  // A step is asked for only while its screen is shown, so leaving the screen ends the search.
  const search = async () => {
    for (let reach = byId("reach"); reach?.dataset.then; ) {
      const answer = await fetched(reach.dataset.then);
      if (!reach.isConnected) return;
      const step = parsed(answer?.text ?? "");
      const further = step.getElementById("reach");
      if (!further) {
        const why = step.querySelector("#main pre")?.textContent ?? "The server did not answer.";
        reach.querySelector("[role=status]").append(`. The search has stopped here. ${why}`);
        return;
      }
      for (const part of [...step.getElementById("rows").children]) {
        const last = byId("rows").lastElementChild;
        if (part.matches("table") && last?.dataset.table === part.dataset.table) last.append(...part.tBodies);
        else byId("rows").append(part);
      }
      reach.replaceWith(further);
      reach = further;
    }
  };

  document.addEventListener("shown", ({ target }) => {
    if (!target.querySelector("#rows")) return;
    (changedFilter ? byId("filters").elements.brief : byId("rows")).focus({ focusVisible: changedFilter });
    changedFilter = false;
    search();
  });

  document.addEventListener("change", ({ target }) => {
    if (!target.matches("#filters select")) return;
    changedFilter = true;
    target.form.requestSubmit();
  });

  document.addEventListener("click", ({ target }) => {
    if (!target.closest("a") && getSelection().isCollapsed) target.closest("#rows tbody")?.querySelector(".opens")?.click();
  });

  document.addEventListener("keydown", event => {
    const move = { j: 1, k: -1 }[event.key];
    if (!move || !byId("rows") || event.ctrlKey || event.metaKey || event.target.closest(`${FIELDS}, dialog`)) return;
    const rows = [...byId("rows").querySelectorAll("tbody")];
    const here = rows.indexOf(event.target.closest("tbody"));
    const row = rows[here < 0 ? 0 : here + move];
    row?.querySelector(".opens").focus({ preventScroll: true, focusVisible: true });
    row?.firstElementChild.firstElementChild.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
}
