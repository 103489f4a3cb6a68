"use strict";
// This script moves between screens, keeps them current, and sends decisions. The server makes all of the HTML.
// Each other script here listens for the event "shown", which follows every new screen or loaded part.
//
//   data-key="a"      The key clicks the element, or puts the focus into it if it is a field.
//   data-poll="URL"   The URL is fetched again and again. Each element of the answer replaces the one with its id.
//   data-load="URL"   The URL is fetched once, when the element first comes into view, and becomes its content.
//   data-in-view      The element's own box is scrolled so that it can be seen.

const POLL_MS = 1500;
const SAID_MS = 4000;
const FIELDS = "input:not([type=radio], [type=checkbox]), textarea, select";

const byId = id => document.getElementById(id);
const parsed = text => new DOMParser().parseFromString(text, "text/html");
const served = new WeakMap(); // the HTML of a polled element, as it came
let navigations = 0;
let isNavigating = false;
let saidTimer;

// The answer is null if the server has gone. One that has been started again refuses the old token.
async function fetched(url, options) {
  try {
    const response = await fetch(url, options);
    const text = await response.text();
    byId("gone").hidden = response.status !== 403;
    return response.status === 403 ? null : { ok: response.ok, text };
  } catch {
    byId("gone").hidden = false;
    return null;
  }
}

function say(words) {
  byId("said").textContent = words;
  clearTimeout(saidTimer);
  saidTimer = setTimeout(() => { byId("said").textContent = ""; }, SAID_MS);
}

async function go(url, { remember = true } = {}) {
  const navigation = ++navigations;
  isNavigating = true;
  const answer = await fetched(url);
  if (navigation !== navigations) return;
  isNavigating = false;
  if (!answer) return;
  const page = parsed(answer.text);
  const screen = page.getElementById("screen");
  if (!screen) return say(`This cannot be shown: ${page.body.textContent}`);
  byId("screen").replaceWith(screen);
  document.title = page.title;
  if (remember) history.pushState(null, "", url);
  showScreen();
}

function showScreen() {
  (document.querySelector("#ticket > .sheet") ?? byId("main")).focus({ preventScroll: true, focusVisible: false });
  byId("queue")?.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  announce(byId("screen"));
}

function announce(part) {
  for (const element of part.querySelectorAll("[data-load]")) loader.observe(element);
  for (const element of part.querySelectorAll("[data-in-view]")) {
    const box = element.parentElement;
    box.scrollTop += element.getBoundingClientRect().top - box.getBoundingClientRect().top - box.clientHeight / 2;
  }
  part.dispatchEvent(new Event("shown", { bubbles: true }));
}

const loader = new IntersectionObserver(async entries => {
  for (const { target } of entries.filter(entry => entry.isIntersecting)) {
    loader.unobserve(target);
    const answer = await fetched(target.dataset.load);
    if (!answer || !target.isConnected) continue;
    const page = parsed(answer.text);
    target.replaceChildren(...(page.getElementById("main") ?? page.body).childNodes);
    announce(target);
  }
});

async function poll() {
  for (const asking of document.hidden ? [] : document.querySelectorAll("[data-poll]")) {
    const answer = await fetched(asking.dataset.poll);
    if (!answer?.ok || !asking.isConnected) continue;
    for (const element of [...parsed(answer.text).body.children]) renew(element);
  }
  followQueue();
  setTimeout(poll, POLL_MS);
}

function renew(element) {
  const old = byId(element.id);
  if (!old || (served.get(old) ?? old.outerHTML) === element.outerHTML) return;
  served.set(element, element.outerHTML);
  const focused = old.contains(document.activeElement) && document.activeElement.getAttribute("href");
  const { scrollTop } = old;
  old.replaceWith(element);
  element.scrollTop = scrollTop;
  if (focused) element.querySelector(`[href="${CSS.escape(focused)}"]`)?.focus();
  announce(element);
}

// A ticket is never swapped while someone looks at it, or their next key would decide on something else.
function followQueue() {
  const ticket = byId("ticket");
  if (!ticket || isNavigating || ticket.ariaBusy || !byId("gone").hidden) return;
  if (ticket.dataset.unit) byId("moved").hidden = byId("queue").dataset.version === ticket.dataset.seen;
  else if (["queue", "totals", "work"].some(id => served.has(byId(id)))) go(ticket.dataset.then, { remember: false });
}

async function decide(ticket, choice) {
  if (ticket.ariaBusy || isNavigating) return;
  ticket.ariaBusy = "true";
  const { unit, seen, then } = ticket.dataset;
  const decision = { choice, unit, seen, values: Object.fromEntries(new FormData(ticket)), confirmed: false };
  let answer = await sent(decision);
  if (answer?.confirm && await confirmed(answer.confirm)) {
    answer = await sent({ ...decision, confirmed: true, agreed: answer.agreed });
  }
  if (answer?.said) {
    say(answer.said);
    document.dispatchEvent(new CustomEvent("decided", { detail: unit }));
    if (ticket.isConnected) await go(then);
  } else if (answer?.refused) {
    if (ticket.isConnected) showRefusal(ticket, answer);
    else say(`Refused: ${answer.refused}`);
  }
  ticket.ariaBusy = null;
}

async function sent(decision) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(decision) };
  const answer = await fetched("decide", options);
  if (!answer) return null;
  try {
    return JSON.parse(answer.text);
  } catch {
    const page = parsed(answer.text);
    return { refused: (page.querySelector("#main pre") ?? page.body).textContent };
  }
}

function confirmed({ title, lines }) {
  const dialog = byId("confirm");
  byId("confirm-title").textContent = title;
  const paragraphs = lines.map(line => Object.assign(document.createElement("p"), { textContent: line }));
  dialog.querySelector(".lines").replaceChildren(...paragraphs);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise(resolve => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

function showRefusal(ticket, { refused, problems = [], moved = false }) {
  byId("refused").textContent = `Refused: ${refused}`;
  byId("refused").hidden = false;
  byId("moved").hidden = !moved;
  for (const old of ticket.querySelectorAll(".problem")) old.textContent = "";
  for (const old of ticket.querySelectorAll("[aria-invalid]")) old.ariaInvalid = null;
  const places = [...ticket.querySelectorAll("[data-pointer]")];
  for (const [pointer, message] of problems) {
    const place = places.findLast(each => `${pointer}/`.startsWith(`${each.dataset.pointer}/`));
    const shown = [...place?.querySelectorAll(".problem") ?? []].find(each => each.closest("[data-pointer]") === place);
    if (!shown) continue;
    shown.textContent = `${shown.textContent} ${message}`.trim();
    if (!place.querySelector("[data-pointer]")) place.querySelector(FIELDS)?.setAttribute("aria-invalid", "true");
  }
  ticket.querySelector("[aria-invalid]")?.focus();
  ticket.dispatchEvent(new CustomEvent("refused", { bubbles: true, detail: problems }));
}

document.addEventListener("submit", event => {
  const form = event.target;
  if (form.method === "dialog") return;
  event.preventDefault();
  if (form.id !== "ticket") go(`${form.getAttribute("action")}?${new URLSearchParams(new FormData(form))}`);
  else if (event.submitter?.name === "choice") decide(form, event.submitter.value);
});

document.addEventListener("click", event => {
  // The second click of a double click could land on the next ticket's button.
  if (event.detail > 1 && event.target.closest("[name=choice]")) return event.preventDefault();
  const opener = event.target.closest("[data-opens]");
  if (opener) return byId(opener.dataset.opens).showModal();
  const address = event.target.closest("a[href]:not([href^='#'], [target])")?.getAttribute("href");
  if (!address || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(address);
});

document.addEventListener("keydown", event => {
  const { key, target } = event;
  const isShortcut = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  if (event.defaultPrevented || event.isComposing || isShortcut) return;
  // A key that is held down must not decide on one ticket after another, or answer its own question.
  if (event.repeat && key === "Enter" && !target.matches("textarea")) return event.preventDefault();
  if (document.querySelector("dialog[open]")) return;
  if (target.matches(FIELDS)) {
    if (key === "Escape") (target.closest(".sheet") ?? document.querySelector("#ticket > .sheet") ?? byId("main")).focus();
    // Enter in a field would press the form's first button, whichever that is.
    if (key === "Enter" && target.form?.id === "ticket" && !target.matches("textarea")) event.preventDefault();
    return;
  }
  if (key === "Enter" && target.matches("a, button, summary")) return;
  if (key === "Enter" && target.form?.id === "ticket") return event.preventDefault();
  const chosen = [...document.querySelectorAll(`[data-key="${CSS.escape(key)}"]`)].find(each => each.checkVisibility());
  if (!chosen) return;
  event.preventDefault();
  if (chosen.matches(FIELDS)) chosen.focus();
  else if (!(event.repeat && chosen.name === "choice")) chosen.click();
});

addEventListener("popstate", () => go(location.href, { remember: false }));
addEventListener("DOMContentLoaded", () => {
  showScreen();
  setTimeout(poll, POLL_MS);
});
