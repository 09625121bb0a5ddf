// Buttons, search and keys. Every change goes through the API, and all text is set as text.

import { refresh } from "./live.js";

const csrf = document.querySelector("meta[name=csrf]").content;
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const sentence = (text) => text[0].toUpperCase() + text.slice(1);
let toastTimer;
let searchTimer;
let busy = false;

async function post(url, body) {
  const headers = { "X-CSRF-Token": csrf, "Content-Type": "application/json" };
  const response = await fetch(url, { method: "POST", headers, body }).catch(() => {
    throw new Error("The server does not answer");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(sentence(answer.cause ?? `status ${response.status}`));
  return answer;
}

function toast(text, { failed = false, href } = {}) {
  const box = document.querySelector("#toast");
  box.textContent = text;
  box.classList.toggle("failed", failed);
  if (href) {
    box.append(" ", Object.assign(document.createElement("a"), { href, textContent: "Open job" }));
  }
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.replaceChildren(), failed ? 12000 : 8000);
}

function announceStart({ jobId, resumed, entry }) {
  if (entry.status === "skipped" && !entry.startedAt) {
    return toast(`Not started: ${entry.reason}.`, { failed: true });
  }
  const text = resumed ? "Queued. It resumes the unfinished run." : "Queued.";
  toast(text, { href: `/jobs/${encodeURIComponent(jobId)}` });
}

async function press(button) {
  const { post: url, body, done, confirm: question } = button.dataset;
  if (busy || (question && !confirm(question))) return;
  busy = true;
  const row = button.parentElement;
  const place = [...row.children].indexOf(button);
  try {
    const answer = await post(url, body);
    done ? toast(done) : announceStart(answer);
  } catch (error) {
    toast(error.message, { failed: true });
  }
  await refresh();
  busy = false;
  // Disable gives way to Enable, and the keyboard should stay where it was.
  if (document.activeElement === document.body) row.children[place]?.focus();
}

function describeBackfill({ slots, done, inFlight, forgotten }) {
  const parts = [`${plural(slots.length, "slot")} to publish.`];
  if (done || inFlight) parts.push(`Left out: ${done} done, ${inFlight} in flight.`);
  if (forgotten) {
    parts.push(`Also left out: ${plural(forgotten, "slot")} that may have run before the history filled up.`);
  }
  return parts.join(" ");
}

async function backfill(form, preview) {
  const { from, to, forgotten, publish } = form.elements;
  const output = form.querySelector("output");
  // What is published is the range that was previewed, though "now" has moved since.
  const range = preview ? { from: from.value, to: to.value } : JSON.parse(publish.value);
  publish.disabled = true;
  try {
    const body = { ...range, preview, includeForgotten: forgotten.checked };
    const answer = await post(form.dataset.url, JSON.stringify(body));
    output.className = "";
    output.value = preview ? describeBackfill(answer) : "";
    publish.value = JSON.stringify({ from: answer.start, to: answer.end });
    publish.disabled = !preview || !answer.slots.length;
    if (preview) return;
    form.closest("dialog").close();
    toast(`Published ${plural(answer.slots.length, "slot")}.`);
    refresh();
  } catch (error) {
    output.className = "bad";
    output.value = error.message;
  }
}

function narrow(name, value) {
  const url = new URL(location);
  value ? url.searchParams.set(name, value) : url.searchParams.delete(name);
  url.searchParams.delete("offset");
  history.replaceState(null, "", url);
  refresh();
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("button, .node, .chip");
  if (!target) return;
  if (target.dataset.post) press(target);
  else if (target.id === "open-backfill") document.querySelector("#backfill").showModal();
  else if (target.name === "close") target.closest("dialog").close();
  else if (target.id === "sign-out") post("/sign-out").finally(() => location.assign("/sign-in"));
  else if (target.matches(".node")) document.querySelector(target.getAttribute("href")).open = true;
  else if (target.matches(".chip") && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    history.replaceState(null, "", target.href);
    refresh();
  }
});

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.dataset.url) backfill(event.target, event.submitter.name === "preview");
});

document.addEventListener("input", ({ target }) => {
  if (target.id === "domain") narrow("domain", target.value);
  else if (target.id === "search") {
    clearTimeout(searchTimer);
    searchTimer = setTimeout(narrow, 120, "search", target.value);
  } else if (target.form?.elements.publish) target.form.elements.publish.disabled = true;
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("#search");
  if (search && event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});
