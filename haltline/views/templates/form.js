// This script keeps the hidden controls that page/form.py reads. They name only what was changed.
(() => {
  const BY_FLAG = / \([^()]*--no-verify[^()]*\)/g; // The page has a button for that.
  let pristine; // the fields as they came

  const own = (node, selector) => [...node.querySelectorAll(selector)].filter(each => each.parentElement.closest(".node") === node);
  const controlOf = node => node.querySelector(":scope > textarea, :scope > select");
  const does = name => document.querySelector(`#values [data-does=${name}]`);
  const saver = () => document.querySelector("#values [name=choice]");
  const nodeFor = (root, was) => [...root.querySelectorAll(".node")].find(each => each.dataset.was === was);
  const escaped = step => step.replaceAll("~", "~0").replaceAll("/", "~1");
  const firstControl = part => [...part.querySelectorAll("textarea, select, input, .add")].find(each => each.checkVisibility());

  function isTouched(control) {
    return control.matches("select") ? !control.selectedOptions[0].defaultSelected : control.value !== control.defaultValue;
  }

  // Each edit is a name and a text. They apply in order, so a list loses its rows before those that are left are named.
  function* editsOf(node, pointer, label, isNew) {
    const { control: kind, holds, empty, taken } = node.dataset;
    node.dataset.pointer = pointer;
    if (taken !== undefined) yield taken ? [`field:json:${pointer}`, taken] : [`field:remove:${pointer}`, ""];
    const emptied = empty === "null" ? [[`field:json:${pointer}`, "null"]] : holds === "absent" ? [] : [[`field:remove:${pointer}`, ""]];
    const control = controlOf(node);
    if (control) {
      const touched = isTouched(control);
      const isRow = node.parentElement.matches("[data-row]");
      control.ariaLabel = label || "result";
      node.classList.toggle("changed", touched || taken !== undefined);
      if (!touched && !(isNew && (isRow || empty === "null"))) return;
      if (!control.value.trim() && empty !== "value") yield* emptied;
      else yield [`field:${kind === "json" || kind === "choice" ? "json:" : ""}${pointer}`, control.value];
      return;
    }
    if (own(node, ".present input")[0]?.checked === false) {
      if (holds === "value" || isNew) yield* emptied;
      return;
    }
    if (holds !== "value") yield [`field:json:${pointer}`, kind === "list" ? "[]" : "{}"];
    for (const index of JSON.parse(node.dataset.removed ?? "[]").sort((a, b) => b - a)) yield [`field:remove:${pointer}/${index}`, ""];
    for (const [index, part] of own(node, ".node").entries()) {
      const step = kind === "list" ? `${index}` : JSON.parse(part.dataset.step);
      const isNewToo = holds !== "value" || (kind === "list" && part.dataset.holds === "absent");
      yield* editsOf(part, `${pointer}/${escaped(step)}`, `${label} ${kind === "list" ? index + 1 : step}`.trim(), isNewToo);
    }
  }

  function renew({ isByHand }) {
    const values = byId("values");
    const edits = [...editsOf(values.querySelector(".node"), "", "", false)];
    const isChanged = isByHand && edits.length > 0;
    const inputs = edits.map(([name, value]) => Object.assign(document.createElement("input"), { type: "hidden", name, value }));
    values.querySelector(".edits").replaceChildren(...isChanged ? inputs : []);
    values.querySelector(".overrule").hidden = true;
    values.classList.toggle("is-changed", isChanged);
    does("undo").hidden = saver().hidden = !isChanged;
  }

  const actions = {
    edit() {
      const values = byId("values");
      const doubted = values.querySelector(".node:has(> .doubt.quote)") ?? values.querySelector(".doubted");
      const control = (doubted && firstControl(doubted)) ?? firstControl(values.querySelector(".fields"));
      control?.focus();
      control?.select?.();
    },
    undo() {
      byId("values").querySelector(".fields").replaceWith(pristine.cloneNode(true));
      for (const button of document.querySelectorAll("[data-does=take]")) button.ariaPressed = `${button.dataset.from === "first"}`;
      byId("refused").hidden = true;
      renew({ isByHand: false });
      does("edit").focus();
    },
    add(button) {
      const list = button.closest(".node");
      const row = document.importNode(own(list, "template")[0].content.firstElementChild, true);
      for (const node of [row, ...row.querySelectorAll(".node")]) delete node.dataset.was;
      own(list, ".rows")[0].append(row);
      renew({ isByHand: true });
      firstControl(row)?.focus();
    },
    remove(button) {
      const row = button.closest("[data-row]");
      const list = row.parentElement.closest(".node");
      const { holds, step } = (row.matches(".node") ? row : row.firstElementChild).dataset;
      if (holds !== "absent") list.dataset.removed = JSON.stringify([...JSON.parse(list.dataset.removed ?? "[]"), Number(JSON.parse(step))]);
      row.remove();
      own(list, ".add")[0].focus();
      renew({ isByHand: true });
    },
    take(button) {
      const row = button.closest("tr");
      const old = nodeFor(byId("values"), row.dataset.about);
      if (!old) return say("That row has been removed. Undo the changes to get it back.");
      const isSecond = button.dataset.from === "second";
      const node = document.importNode(isSecond ? row.querySelector("td > template").content.firstElementChild : nodeFor(pristine, row.dataset.about), true);
      if (isSecond) node.dataset.taken = button.dataset.json;
      old.replaceWith(node);
      for (const each of row.querySelectorAll("[data-does=take]")) each.ariaPressed = `${each === button}`;
      renew({ isByHand: true });
      firstControl(node)?.focus();
    },
    overrule() {
      const flag = Object.assign(document.createElement("input"), { type: "hidden", name: "overrule", value: "yes" });
      byId("values").querySelector(".edits").append(flag);
      byId("ticket").requestSubmit(saver());
      flag.remove();
    },
  };

  document.addEventListener("shown", event => {
    const fields = event.target.querySelector("#values .fields");
    if (!fields) return;
    pristine = fields.cloneNode(true);
    renew({ isByHand: false });
  });

  document.addEventListener("click", event => {
    const button = event.target.closest(".result [data-does]");
    if (button) actions[button.dataset.does](button);
    else if (event.target.matches("#values .name")) firstControl(event.target.nextElementSibling)?.focus();
  });

  document.addEventListener("input", ({ target }) => {
    const node = target.closest("#values .node");
    if (!node) return;
    if (target.type === "checkbox") own(node, ".parts")[0].hidden = !target.checked;
    if (target.matches("textarea")) target.placeholder = target.dataset.ifEmptied;
    target.ariaInvalid = null;
    own(node, ".problem")[0].textContent = "";
    renew({ isByHand: true });
  });

  // It captures the key, which the page's own script would otherwise take first.
  document.addEventListener("keydown", event => {
    const { key, target } = event;
    if (key !== "Enter" || event.isComposing || !target.closest("#values .fields") || target.matches("button")) return;
    if (target.matches("textarea") && (event.shiftKey || (target.closest(".json") && !event.ctrlKey && !event.metaKey))) return;
    event.preventDefault();
    if (event.repeat) return;
    renew({ isByHand: true });
    if (saver().hidden) say("Nothing was changed. Press Escape to leave the field, and then decide.");
    else byId("ticket").requestSubmit(saver());
  }, true);

  // A rule marks every field that it reads, and is spelled out only at the last.
  document.addEventListener("refused", ({ detail: problems }) => {
    const rules = new Set(problems.map(([, message]) => message).filter(message => message.startsWith("the rule ")));
    if (!byId("values") || !rules.size) return;
    const shown = [...byId("values").querySelectorAll(".problem")];
    for (const rule of rules) {
      const places = shown.filter(each => each.textContent.includes(rule));
      for (const each of places) each.textContent = each.textContent.replace(rule, each === places.at(-1) ? rule.replace(BY_FLAG, "") : "").trim();
    }
    byId("refused").textContent = byId("refused").textContent.replaceAll(BY_FLAG, "");
    byId("values").querySelector(".overrule").hidden = !problems.every(([, message]) => rules.has(message));
  });
})();
