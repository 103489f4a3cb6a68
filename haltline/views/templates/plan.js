// A wide graph stays scrolled to where it was when the plan is renewed.
{
  let scrolled = 0;
  document.addEventListener("scroll", ({ target }) => {
    if (target.matches?.("#graph .drawing")) scrolled = target.scrollLeft;
  }, true);
  document.addEventListener("shown", ({ target }) => {
    if (target.id === "map") target.querySelector("#graph .drawing").scrollLeft = scrolled;
    else if (target.id === "screen") scrolled = 0;
  });
}
