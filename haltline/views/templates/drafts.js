// This script keeps what was typed or chosen in a ticket until it is decided, so that a look elsewhere loses none of it.
//
//   data-draft="NAME"   The element comes back as it was left. The event "restored" follows.
{
  const drafts = new Map(); // for each unit, its ticket as it was left
  let shown = null; // the ticket on the screen, and what it would have sent when it came

  const contentOf = ticket => JSON.stringify([...new FormData(ticket)]);

  function keepShown() {
    if (shown && contentOf(shown.ticket) !== shown.untouched) drafts.set(shown.ticket.dataset.unit, shown.ticket);
    else if (shown) drafts.delete(shown.ticket.dataset.unit);
  }

  function restore(ticket) {
    const draft = drafts.get(ticket.dataset.unit);
    // What was typed about one attempt must not be sent with a decision on another.
    if (draft?.dataset.seen !== ticket.dataset.seen) return;
    for (const part of draft.querySelectorAll("[data-draft]")) {
      ticket.querySelector(`[data-draft=${part.dataset.draft}]`)?.replaceWith(part);
    }
    document.dispatchEvent(new Event("restored"));
  }

  // The window hears last, when the other scripts have prepared the screen as it came.
  addEventListener("shown", ({ target }) => {
    if (target.id !== "screen") return;
    keepShown();
    const ticket = byId("ticket");
    shown = ticket && { ticket, untouched: contentOf(ticket) };
    if (ticket) restore(ticket);
  });

  document.addEventListener("decided", ({ detail: unit }) => {
    drafts.delete(unit);
    if (shown?.ticket.dataset.unit === unit) shown = null;
  });

  addEventListener("beforeunload", event => {
    keepShown();
    if (drafts.size) event.preventDefault();
  });
}
