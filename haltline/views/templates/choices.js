// The button that saves a correction is there only while the form holds one.
{
  const offerToSave = () => {
    const ticket = byId("ticket");
    const save = ticket?.querySelector("[name=choice][value=correct]");
    if (!save) return;
    save.hidden = ![...new FormData(ticket).keys()].some(name => name.startsWith("field:"));
    ticket.querySelector(".decisions").classList.toggle("is-changed", !save.hidden);
  };
  // The window hears of an event last, when the form's own script has dealt with it.
  for (const kind of ["input", "change", "click", "shown"]) addEventListener(kind, offerToSave);
}
