// @ts-check
// Keeps the page current: fetches it again, and swaps in the parts that changed. A hidden tab asks for nothing.

const INTERVAL_MS = 2000;
const PATIENCE_MS = 10000;
let newest = 0;

async function refresh() {
  const own = ++newest;
  const text = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) })
    .then((response) => response.ok ? response.text() : null)
    .catch(() => null);
  if (own !== newest) return;
  document.getElementById("lost")?.toggleAttribute("hidden", text !== null);
  const fresh = new DOMParser().parseFromString(text ?? "", "text/html");
  for (const part of fresh.querySelectorAll("[data-live]")) {
    const shown = document.getElementById(part.id);
    if (shown && !shown.isEqualNode(part) && !isBeingCopied(shown)) shown.replaceWith(part);
  }
}

/** @param {Element} part */
function isBeingCopied(part) {
  const selection = getSelection();
  return selection?.isCollapsed === false && selection.containsNode(part, true);
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, INTERVAL_MS);
}

const filter = document.querySelector("input");
filter?.addEventListener("input", () => {
  history.replaceState(null, "", `?${new URLSearchParams({ q: filter.value })}`);
  refresh();
});
setTimeout(poll, INTERVAL_MS);
