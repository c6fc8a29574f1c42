// List what is wrong with the slides of a deck that is laid out for printing.
() => [...document.querySelectorAll(".pdf-page > section")].flatMap((slide, index) => {
  const all = (selector) => [...slide.querySelectorAll(selector)];
  const spills = (box) => box.scrollHeight > box.clientHeight + 2
    || box.scrollWidth > box.clientWidth + 2;
  const page = slide.parentElement;
  const prose = page.cloneNode(true);
  prose.querySelectorAll("mjx-container, pre, code, style").forEach((tag) => tag.remove());
  const scale = (img) => Math.min(
    img.clientWidth / img.naturalWidth, img.clientHeight / img.naturalHeight);
  const faults = {
    "overflows": all("h2, .body, .body .math:not(span)").some(spills),
    // MathJax draws a command that it doesn't know in red.
    "has maths that is not rendered": /\$|\\[a-zA-Z([]/.test(prose.textContent)
      || page.querySelector("[data-mjx-error], mjx-container [fill=red]"),
    "has a figure that is missing, or too small to read": all("img").some(
      (img) => !img.naturalWidth || scale(img) < 0.55),
  };
  return Object.keys(faults).filter((name) => faults[name])
    .map((name) => `slide ${index + 1} ${name}`);
})
