// This script loads the earlier turns of a conversation, and follows one that goes on.
{
  const FOLLOW_MS = 1000;

  async function part(url) {
    const answer = await fetched(url);
    return answer?.ok ? parsed(answer.text).querySelector(".conversation") : null;
  }

  // Only the last fold can still grow, so the request starts there.
  async function follow(shown) {
    const last = shown.querySelector(".fold:last-child");
    const news = document.hidden ? null : await part(`${shown.dataset.follow}&start=${last?.dataset.place ?? 0}`);
    if (!shown.isConnected) return;
    if (news) {
      const sheet = shown.closest(".sheet");
      const distance = () => shown.getBoundingClientRect().bottom - sheet.getBoundingClientRect().bottom;
      const before = distance();
      const folds = [...news.querySelectorAll(".fold")];
      if (last && folds.length) extend(last, folds.shift());
      shown.querySelector(".folds").append(...folds);
      shown.querySelector("header").replaceWith(news.querySelector("header"));
      // Whoever is looking at the end stays there.
      if (before < 40 && distance() > Math.max(before, 0)) sheet.scrollTop += distance();
    }
    if (!news || news.dataset.follow) setTimeout(follow, FOLLOW_MS, shown);
  }

  // An entry never changes, so those that are there keep their selection and their place.
  function extend(fold, grown) {
    const added = [...grown.children].slice(fold.children.length);
    if (!added.length) return;
    fold.className = grown.className;
    fold.open ||= grown.open;
    fold.firstElementChild.replaceChildren(...grown.firstElementChild.childNodes);
    fold.firstElementChild.removeAttribute("tabindex");
    fold.append(...added);
  }

  document.addEventListener("shown", ({ target }) => {
    const shown = target.querySelector(".conversation[data-follow]");
    if (shown) setTimeout(follow, FOLLOW_MS, shown);
    if (target.id === "conversation" && target === document.activeElement) target.scrollIntoView();
  });

  document.addEventListener("click", ({ target }) => {
    if (!target.closest("[data-to-conversation]")) return;
    byId("conversation").focus();
    byId("conversation").scrollIntoView();
  });

  document.addEventListener("click", async ({ target }) => {
    if (!target.matches(".conversation [data-earlier]")) return;
    const earlier = await part(target.dataset.earlier);
    if (!earlier || !target.isConnected) return;
    const folds = [...earlier.querySelector(".folds").children];
    target.replaceWith(...folds);
    folds[0].matches("button") ? folds[0].focus() : folds[0].firstElementChild.focus();
  });
}
