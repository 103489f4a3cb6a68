// This script boxes the quotes on a page's picture, and shows the quote of the field that has the focus.
(() => {
  let current = null; // the pointer of that field, and whose answer it holds

  const pane = () => byId("source")?.querySelector(".leaves");
  const marksOf = element => JSON.parse(element.dataset.marks);

  function isCurrent(element) {
    const isAbout = ([kind, pointer]) => (kind === "second") === current.isSecond && `${pointer}/`.startsWith(`${current.pointer}/`);
    return current !== null && marksOf(element).some(isAbout);
  }

  function show() {
    const marks = [...pane().querySelectorAll("[data-marks]")];
    for (const mark of marks) mark.classList.toggle("current", isCurrent(mark));
    const found = marks.filter(isCurrent);
    // A page that is not yet drawn has no boxes, so it is brought into view, which loads it.
    const target = found.find(each => each.getBoundingClientRect().width) ?? found[0]?.closest(".leaf");
    if (!target) return;
    const [box, frame] = [target.getBoundingClientRect(), pane().getBoundingClientRect()];
    const isPage = target.matches(".leaf");
    if (box.top < frame.top || box.bottom > frame.bottom) pane().scrollTop += box.top - frame.top - (isPage ? 12 : frame.height / 3);
    if (box.left < frame.left || box.right > frame.right) pane().scrollLeft += box.left - frame.left - frame.width / 4;
  }

  function follow(element) {
    const row = element.closest("[data-about]");
    const was = row?.dataset.about ?? element.closest(".node")?.dataset.was;
    const isSecond = row ? element.dataset.from === "second" : element.closest("[data-taken]") !== null;
    current = was === undefined || was === '""' && !element.matches("textarea, select") ? null : { pointer: JSON.parse(was), isSecond };
    show();
  }

  async function drawBoxes(image) {
    const answer = await fetched(image.dataset.boxes);
    if (!image.isConnected) return;
    if (!answer?.ok) return showAsText(image);
    const svg = image.nextElementSibling;
    const [padX, padY] = [0.003, 0.001 * image.naturalWidth / image.naturalHeight];
    svg.replaceChildren(...JSON.parse(answer.text).map(({ pointer, kind, x, y, width, height }) => {
      const box = document.createElementNS(svg.namespaceURI, "rect");
      const measures = { x: x - padX, y: y - padY, width: width + 2 * padX, height: height + 2 * padY };
      for (const [name, share] of Object.entries(measures)) box.setAttribute(name, `${100 * share}%`);
      box.setAttribute("rx", 2);
      box.classList.add(kind);
      box.dataset.marks = JSON.stringify([[kind, pointer]]);
      return box;
    }));
    if ([...svg.children].some(isCurrent)) show();
  }

  function showAsText(image) {
    const leaf = image.closest(".leaf");
    leaf.classList.remove("is-drawn");
    leaf.querySelector(".undrawn").hidden = false;
  }

  function turn(step) {
    const top = pane().getBoundingClientRect().top;
    const offsets = [...pane().querySelectorAll(".leaf")].map(leaf => leaf.getBoundingClientRect().top - top - 8);
    pane().scrollTop += (step > 0 ? offsets.find(offset => offset > 8) : offsets.findLast(offset => offset < -8)) ?? 0;
  }

  // Blank paper takes room that the words need, so the frame closes in on all that is not white.
  function trimMargins(image) {
    const { naturalWidth: width, naturalHeight: height } = image;
    const canvas = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
    canvas.drawImage(image, 0, 0);
    const { data } = canvas.getImageData(0, 0, width, height);
    let [left, top, right, bottom] = [width, height, 0, 0];
    for (let y = 0, at = 0; y < height; y++) {
      for (let x = 0; x < width; x++, at += 4) {
        if (data[at] + data[at + 1] + data[at + 2] > 750) continue;
        left = Math.min(left, x);
        right = Math.max(right, x);
        top = Math.min(top, y);
        bottom = y;
      }
    }
    if (left > right) return;
    const margin = 0.04 * width;
    const across = Math.min(width, Math.max(right - left + 2 * margin, 0.55 * width));
    [left, top] = [Math.min(Math.max(0, left - margin), width - across), Math.max(0, top - margin)];
    const down = Math.min(height, bottom + margin) - top;
    image.closest(".drawn").style.aspectRatio = `${across} / ${down}`;
    const place = { position: "absolute", width: `${100 * width / across}%`, left: `${-100 * left / across}%`, top: `${-100 * top / down}%` };
    Object.assign(image.parentElement.style, place);
  }

  function arrived(image) {
    if (image.classList.contains("loaded")) return;
    image.classList.add("loaded");
    if (image.closest(".pdf")) trimMargins(image);
    if (image.dataset.boxes) drawBoxes(image);
  }

  document.addEventListener("load", ({ target }) => { if (target.matches?.("#source img")) arrived(target); }, true);
  document.addEventListener("error", ({ target }) => { if (target.matches?.("#source img")) showAsText(target); }, true);

  document.addEventListener("shown", event => {
    if (!event.target.querySelector("#source")) return;
    for (const image of pane().querySelectorAll("img")) if (image.complete && image.naturalWidth) arrived(image);
    const first = [".node:has(> .doubt.quote)", ".doubted", ".node:has(> .place)"].map(each => document.querySelector(`#values ${each}`)).find(Boolean);
    current = null;
    if (first) follow(first);
  });

  document.addEventListener("focusin", ({ target }) => {
    if (pane() && target.closest("#values .node, [data-about]")) follow(target);
  });

  document.addEventListener("click", ({ target }) => {
    const chosen = target.closest("#source :is([data-turns], [data-toggles], [data-marks])");
    if (!chosen) return;
    if (chosen.dataset.turns) return turn(Number(chosen.dataset.turns));
    if (chosen.dataset.toggles) {
      chosen.ariaPressed = `${byId("source").classList.toggle(chosen.dataset.toggles)}`;
      return show();
    }
    if (!getSelection().isCollapsed) return; // The words are being copied.
    const [, pointer] = marksOf(chosen)[0];
    const node = [...document.querySelectorAll("#values .node[data-was]")].findLast(each => `${pointer}/`.startsWith(`${JSON.parse(each.dataset.was)}/`));
    node?.querySelector("textarea, select")?.focus();
  });
})();
