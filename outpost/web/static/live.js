// Keeps the page current: fetches it again and patches what changed, so that focus, selection,
// scroll position and open tracebacks all stay.

const EVERY_MS = 3000;
let timer;
let latest = 0;
let skew = 0; // Redis's clock less the browser's

export async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(10000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (turn !== latest) return;
    if (response.redirected) return location.reload();
    const main = page.querySelector("main");
    if (!main || response.status >= 500) {
      return showStale(page.querySelector("#cause")?.textContent ?? `Status ${response.status}`);
    }
    localize(main);
    patch(document.querySelector("main"), main);
    document.title = page.title;
    showStale("");
  } catch {
    if (turn === latest) showStale("The server does not answer");
  } finally {
    if (turn === latest) timer = setTimeout(refreshIfVisible, EVERY_MS);
  }
}

function refreshIfVisible() {
  if (!document.hidden) refresh();
}

function showStale(cause) {
  const banner = document.querySelector("#stale");
  const text = cause && `This page is out of date. ${cause}.`;
  if (banner.textContent !== text) banner.textContent = text;
  document.body.classList.toggle("stale", Boolean(cause));
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("dialog[open], input[type=search]") || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const wanted = new Set([...fresh.children].map((child) => child.id));
  for (const child of [...old.children]) if (child.id && !wanted.has(child.id)) child.remove();
  const keyed = new Map([...old.children].map((child) => [child.id, child]));
  let place = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const alike = place && !place.id && place.nodeName === child.nodeName;
    const match = child.id ? keyed.get(child.id) : alike && place;
    if (match && match === place) place = place.nextSibling;
    else old.insertBefore(match || child, place);
    if (match) patch(match, child);
  }
  while (place) {
    const next = place.nextSibling;
    place.remove();
    place = next;
  }
}

// The server spells the same spans in wording.py. Here only those under a minute are counted on.
function countSeconds(root) {
  for (const time of root.querySelectorAll("time[data-relative]")) {
    const seconds = (Date.parse(time.dateTime) - Date.now() - skew) / 1000;
    const whole = Math.trunc(Math.abs(seconds));
    const text = whole === 0 ? "now" : seconds > 0 ? `in ${whole} s` : `${whole} s ago`;
    if (whole < 60 && time.textContent !== text) time.textContent = text;
  }
}

function localize(main) {
  skew = Date.parse(main.dataset.now) - Date.now();
  const clock = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  for (const time of main.querySelectorAll("time[data-clock]")) {
    time.textContent = new Date(time.dateTime).toLocaleTimeString("en", clock);
  }
  for (const zone of main.querySelectorAll("[data-zone]")) {
    zone.textContent = Intl.DateTimeFormat().resolvedOptions().timeZone;
  }
}

if (document.querySelector("#stale")) {
  localize(document.querySelector("main"));
  timer = setTimeout(refreshIfVisible, EVERY_MS);
  setInterval(countSeconds, 1000, document);
  document.addEventListener("visibilitychange", refreshIfVisible);
}
