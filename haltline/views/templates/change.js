// This script moves through a change, loads the rows that were left out, and takes notes on lines.
{
  const STOPS = ".line, .gap button";
  const listed = file => file.closest(".work").querySelector(`nav [href="#${file.id}"]`);
  const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

  function prepare(change) {
    for (const group of change.querySelectorAll("[data-stray]")) {
      for (const radio of group.querySelectorAll("input")) radio.name = `stray:${JSON.parse(group.dataset.stray)}`;
    }
    const takesNotes = Boolean(document.querySelector("[name=choice][value^=revise]"));
    change.classList.toggle("takes-notes", takesNotes);
    for (const hint of change.querySelectorAll("[data-notes]")) hint.hidden = !takesNotes;
    for (const file of change.querySelectorAll(".file")) firstChange(file)?.setAttribute("tabindex", "0");
  }

  function firstChange(file) {
    return file.querySelector(".line.added, .line.removed, .gap.unread button");
  }

  function focusOn(stop, options) {
    if (!stop) return;
    if (!stop.matches("[tabindex], button, summary")) stop.tabIndex = -1;
    stop.focus({ focusVisible: true, ...options });
  }

  function showFile(file) {
    file.open = true;
    focusOn(firstChange(file) ?? file.querySelector("summary"), { preventScroll: true });
    file.scrollIntoView({ block: "start" });
    listed(file)?.parentElement.scrollTo({ top: listed(file).offsetTop - listed(file).parentElement.firstElementChild.offsetTop - 60 });
  }

  // With the focus elsewhere, the first step goes to the first file that is in view.
  function stepToFile(step) {
    const files = [...document.querySelectorAll(".work .file")];
    const own = files.indexOf(document.activeElement.closest(".file"));
    const top = document.querySelector("#ticket > .sheet").getBoundingClientRect().top;
    const file = own < 0 ? files.find(each => each.getBoundingClientRect().bottom > top) ?? files.at(-1) : files[own + step];
    if (file) showFile(file);
  }

  function stepToLine(from, step) {
    const stops = [...from.closest(".change").querySelectorAll(`.file[open] :is(${STOPS})`)];
    focusOn(stops[stops.indexOf(from) + step]);
  }

  async function fill(button) {
    if (button.ariaBusy) return;
    button.ariaBusy = "true";
    const answer = await fetched(button.dataset.rows);
    button.ariaBusy = null;
    if (!answer) return;
    const part = parsed(answer.text);
    if (!answer.ok) return say((part.querySelector("#main pre") ?? part.body).textContent);
    const file = button.closest(".file");
    const rows = [...part.querySelector(".rows").children];
    const hadFocus = document.activeElement === button;
    button.parentElement.replaceWith(...rows);
    listed(file)?.querySelector(".counts").replaceWith(part.querySelector(".counts").cloneNode(true));
    file.querySelector(".about").replaceWith(part.querySelector(".about"));
    if (hadFocus) focusOn(rows.find(row => row.matches(".line")), { preventScroll: true });
    countUnread(file);
  }

  function countUnread(file) {
    const work = file.closest(".work");
    const tag = listed(file)?.querySelector("[data-more]");
    if (!file.querySelector(".unread, .unshown")) tag?.remove();
    else if (tag) tag.textContent = "in part";
    const left = work.querySelectorAll(".file:has(.unread)").length;
    const warning = work.querySelector("[data-unread]");
    if (!left) warning?.remove();
    else warning.textContent = `Not all is shown: ${counted(left, "file")} with more changes`;
  }

  // A name of what cannot be seen is set off, since it would otherwise run into the text around it.
  function textOf(element) {
    return [...element.childNodes].map(node => node.matches?.(".hidden-character") ? `<${node.textContent}>` : node.textContent).join("");
  }

  // The field's name says which line the note is on. page/line_notes.py reads it.
  function openNote(line) {
    if (!line.nextElementSibling?.matches(".line-note")) {
      const [before, after] = [...line.querySelectorAll("i")].map(each => Number(each.textContent));
      const path = textOf(line.closest(".file").querySelector(".path"));
      const place = [line.closest(".work").dataset.unit, path, after || before, !after, textOf(line.querySelector(".code"))];
      const field = Object.assign(document.createElement("textarea"), {
        name: `line:${JSON.stringify(place)}`,
        ariaLabel: `Note on ${after ? "line" : "removed line"} ${after || before} of ${path}`,
        placeholder: "What should change here? Revise sends this with the line. Escape leaves the field.",
      });
      const remove = Object.assign(document.createElement("button"), { type: "button", className: "quiet", textContent: "Remove" });
      const note = Object.assign(document.createElement("div"), { className: "line-note" });
      note.append(field, remove);
      line.after(note);
    }
    line.nextElementSibling.querySelector("textarea").focus();
  }

  function leaveNote(note, { keep }) {
    focusOn(note.previousElementSibling);
    if (!keep) note.remove();
    countNotes();
  }

  function countNotes() {
    const count = [...document.querySelectorAll(".line-note textarea")].filter(field => field.value.trim()).length;
    for (const button of document.querySelectorAll("[name=choice][value^=revise]")) {
      button.querySelector(".notes")?.remove();
      const words = Object.assign(document.createElement("small"), { className: "notes", textContent: `with ${counted(count, "line note")}` });
      if (count) button.insertBefore(words, button.querySelector("kbd"));
    }
  }

  document.addEventListener("shown", ({ target }) => {
    const change = target.querySelector("#ticket .change");
    if (change) prepare(change);
  });

  document.addEventListener("restored", countNotes);
  document.addEventListener("input", ({ target }) => { if (target.closest(".change")) countNotes(); });

  document.addEventListener("focusin", ({ target }) => {
    const file = target.closest(".work .file");
    if (!file) return;
    for (const link of document.querySelectorAll(".work nav [aria-current]")) link.removeAttribute("aria-current");
    listed(file)?.setAttribute("aria-current", "true");
  });

  document.addEventListener("click", event => {
    const within = selector => event.target.closest(`#ticket ${selector}`);
    if (within("[data-rows]")) fill(within("[data-rows]"));
    else if (within(".takes-notes .line > i")) openNote(within(".line"));
    else if (within(".line-note button")) leaveNote(within(".line-note"), { keep: false });
    else if (within(".work nav a")) {
      event.preventDefault();
      showFile(byId(within(".work nav a").hash.slice(1)));
    }
  });

  function actionFor({ key, target }) {
    const note = target.closest(".line-note");
    if (note && key === "Escape") return () => leaveNote(note, { keep: Boolean(note.firstChild.value.trim()) });
    if (target.matches(FIELDS)) return null;
    if (key === "[" || key === "]") return () => stepToFile(key === "]" ? 1 : -1);
    const radio = target.closest(".file")?.querySelector(`[value=${{ "+": "allow", "-": "drop" }[key]}]`);
    if (radio) return () => radio.click();
    if (!target.matches(`.work :is(${STOPS})`)) return null;
    if (key === "ArrowUp" || key === "ArrowDown") return () => stepToLine(target, key === "ArrowDown" ? 1 : -1);
    // Enter on a line never reaches the decision that has that key.
    if (key === "Enter" && target.matches(".line")) return () => target.closest(".takes-notes") && openNote(target);
    return null;
  }

  document.addEventListener("keydown", event => {
    const isShortcut = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
    if (isShortcut || event.isComposing || document.querySelector("dialog[open]") || !document.querySelector("#ticket .work")) return;
    const action = actionFor(event);
    if (!action) return;
    event.preventDefault();
    action();
  }, { capture: true });
}
