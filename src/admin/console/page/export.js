// What leaves the page: configurations, the link and the Markdown.

import { element, fill, listItems, part, toast } from "./dom.js";

/** @typedef {{files: {name: string, text: string}[], notes: string[]}} Configuration */

/** @param {string} text */
export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    toast("Copied");
  } catch {
    // Plain HTTP beyond localhost has no clipboard API.
    const focused = document.activeElement;
    const field = element("textarea", { value: text });
    document.body.append(field);
    field.select();
    toast(document.execCommand("copy") ? "Copied" : "The browser does not let this page copy");
    field.remove();
    if (focused instanceof HTMLElement) focused.focus();
  }
}

/**
 * @param {string} name
 * @param {string} text
 */
export function save(name, text) {
  element("a", { download: name, href: `data:text/markdown;charset=utf-8,${encodeURIComponent(text)}` }).click();
}

/** @param {Configuration} configuration */
export function showConfiguration({ files, notes }) {
  fill(part("target-notes"), ...listItems(notes));
  const shown = files.map(({ name, text }) => {
    const button = element("button", { className: "quiet", value: text, ariaLabel: `Copy ${name}` }, "Copy");
    return element(
      "div",
      { className: "file" },
      element("div", { className: "row" }, name, button),
      element("pre", { tabIndex: 0 }, text),
    );
  });
  fill(part("files"), ...shown);
}
