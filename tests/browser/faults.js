// What a reader would see to be wrong with the open page.
() => {
  const article = document.querySelector("article");
  const all = (selector) => [...article.querySelectorAll(selector)];
  const quote = (node) => node.textContent.trim().slice(0, 60);
  const faults = [];

  // MathJax sets a command that it does not know in red.
  for (const node of all(".math:not(:has(mjx-container)), mjx-merror, mjx-mtext[style*=red]"))
    faults.push(`unrendered maths: ${quote(node.closest(".math"))}`);

  const colours = new Map();
  const texts = document.createTreeWalker(article, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const { data, parentElement: parent } = texts.currentNode;
    if (!data.trim() || parent.closest("script, style, .math, .headerlink")) continue;
    if (!parent.closest("pre, code") && /\$|\\[a-zA-Z]{2,}/.test(data))
      faults.push(`unrendered maths: ${quote(texts.currentNode)}`);
    if (parent.checkVisibility()) colours.set(parent, getComputedStyle(parent));
  }

  // WCAG's relative luminance and contrast ratio; 3 is its least for any text.
  const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
  const linear = (c) => (c <= 10 ? c / 3294 : ((c / 255 + 0.055) / 1.055) ** 2.4);
  const luminance = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b);
  const behind = (node) => {
    if (!node) return 1;
    const colour = channels(getComputedStyle(node).backgroundColor);
    return (colour[3] ?? 1) > 0.5 ? luminance(colour) : behind(node.parentElement);
  };
  const contrast = (a, b) => (Math.max(a, b) + 0.05) / (Math.min(a, b) + 0.05);
  for (const [node, style] of colours) {
    const ink = node instanceof SVGElement ? style.fill : style.color;
    if (contrast(luminance(channels(ink)), behind(node)) < 3) faults.push(`faint text: ${quote(node)}`);
  }

  for (const image of all("img")) {
    if (!image.naturalWidth) faults.push(`broken image: ${image.alt}`);
    if (image.checkVisibility() && behind(image) < 0.8) faults.push(`dark figure: ${image.alt}`);
  }

  // Whatever is wider than the screen must be in a box that scrolls.
  const edge = document.documentElement.clientWidth + 1;
  const scrolls = (node) => node && node !== article
    && (/auto|scroll/.test(getComputedStyle(node).overflowX) || scrolls(node.parentElement));
  for (const node of all("p, pre, code, table, img, svg, select, mjx-math, dt"))
    if (node.getBoundingClientRect().right > edge && !scrolls(node.parentElement))
      faults.push(`too wide: ${quote(node.closest(".math") ?? node)}`);
  for (const node of all("div.math mjx-container"))
    if (node.checkVisibility() && node.getBoundingClientRect().left < node.closest(".math").getBoundingClientRect().left - 2)
      faults.push(`begins off the left edge: ${quote(node.closest(".math"))}`);
  // And that box must say so, and take the keyboard.
  for (const node of all("p, pre, table, div, mjx-container"))
    if (node.scrollWidth > node.clientWidth + 2 && /auto|scroll/.test(getComputedStyle(node).overflowX)
      && !(node.previousElementSibling?.matches(".scroll-cue") && node.tabIndex === 0))
      faults.push(`no cue to scroll: ${quote(node)}`);
  for (const { nextElementSibling: node } of all(".scroll-cue"))
    if (!node.clientWidth || node.scrollWidth <= node.clientWidth) faults.push(`needless cue: ${quote(node)}`);
  return faults;
}
