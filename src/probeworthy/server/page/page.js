// Prompts are untrusted, so they reach the page only as text nodes.

const TIMEOUT_SECONDS = 60;
const getElement = (id) => document.getElementById(id);
let lastRequest = { text: null, seed: 0 };
let pendingRequest = new AbortController();

function createElement(tag, className, children = []) {
  const element = Object.assign(document.createElement(tag), { className });
  for (const child of children) element.append(child);
  return element;
}

function requestApiKey(message) {
  getElement("key-row").hidden = false;
  getElement("key").focus();
  return new Error(message);
}

// Every rejection has a message that can be shown to the user.
async function fetchJson(path, options = {}) {
  const key = getElement("key").value.trim();
  const keyMessage = key ? "This API key is wrong." : "Enter this server's API key.";
  if (/[^!-~]/.test(key)) throw requestApiKey(keyMessage);
  const headers = { "Content-Type": "application/json" };
  if (key) headers.Authorization = `Bearer ${key}`;

  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), TIMEOUT_SECONDS * 1000);
  const signal = AbortSignal.any([timeout.signal, options.signal].filter(Boolean));
  const response = await fetch(path, { ...options, headers, signal }).catch(() => null);
  const body = await response?.json().catch(() => null);
  clearTimeout(timer);

  if (response?.ok && body?.probes) return body;
  if (timeout.signal.aborted) {
    throw new Error(`The server did not answer within ${TIMEOUT_SECONDS} seconds. Try again.`);
  }
  if (!response) throw new Error("The server could not be reached.");
  if (response.status === 401) throw requestApiKey(keyMessage);
  throw new Error(
    body?.error?.message ?? `The server sent an unexpected reply (HTTP ${response.status}).`,
  );
}

// Thresholds often lie very near 0 or 1, where it takes more digits to distinguish scores.
function formatScore(score) {
  const digitCount = 1 - Math.floor(Math.log10(Math.min(score, 1 - score)));
  return score.toFixed(Math.min(Math.max(digitCount, 3), 7));
}

const formatLogit = (logit) => `${logit > 0 ? "+" : ""}${logit.toFixed(3)}`;
const formatVerdict = ({ flagged }) => (flagged ? "Flagged" : "Not flagged");
const getMargin = (decision) => decision.logit - decision.threshold_logit;

// Groups items so that no group ends inside a grapheme, such as an emoji of several code points.
function groupByGrapheme(items, getText) {
  const graphemes = new Intl.Segmenter().segment(items.map(getText).join(""));
  const boundaries = new Set(Array.from(graphemes, ({ index }) => index));
  const groups = [[]];
  let offset = 0;
  for (const item of items) {
    groups.at(-1).push(item);
    offset += getText(item).length;
    if (getText(item) && boundaries.has(offset)) groups.push([]);
  }
  return groups
    .filter((group) => group.length)
    .map((group) => ({ text: group.map(getText).join(""), items: group }));
}

function createBadge(decision) {
  const className = decision.flagged ? "badge flagged" : "badge";
  return createElement("span", className, [formatVerdict(decision)]);
}

// A bar that starts at the threshold. It is in logits, since scores saturate at both ends.
function createMeter(decision, maxMargin) {
  const end = 50 + (50 * getMargin(decision)) / maxMargin;
  const meter = createElement("div", decision.flagged ? "meter flagged" : "meter");
  meter.style.setProperty("--from", `${Math.min(end, 50)}%`);
  meter.style.setProperty("--to", `${Math.max(end, 50)}%`);
  return meter;
}

function renderTokens({ tokens, tokens_are_shares: areShares }) {
  const groups = groupByGrapheme(tokens, ({ text }) => text).map(({ text, items }) => ({
    text,
    logit: areShares ? items.reduce((sum, { logit }) => sum + logit, 0) : items.at(-1).logit,
  }));
  const maxLogit = groups.reduce((max, { logit }) => Math.max(max, Math.abs(logit)), 1e-9);
  getElement("tokens").replaceChildren();
  getElement("token-rows").replaceChildren();
  for (const { text, logit } of groups) {
    const span = createElement("span", logit > 0 ? "positive" : "negative", [text]);
    span.title = formatLogit(logit);
    // The square root keeps small logits visible beside one that dominates.
    span.style.setProperty("--weight", Math.sqrt(Math.abs(logit) / maxLogit).toFixed(3));
    // A control token, such as <|end|>, must not be reordered with right-to-left text.
    if (/^<\S+>$/.test(text)) span.dir = "ltr";
    getElement("tokens").append(span);
    const cells = [createElement("td", "text", [text]), createElement("td", "number", [span.title])];
    getElement("token-rows").append(createElement("tr", "", cells));
  }
  getElement("tokens-note").textContent = areShares
    ? "Each token is shaded by its share of the logit."
    : "This probe was not trained to score single tokens, so take them as a hint.";
}

function createVariantText({ pieces: segments }) {
  const groups = groupByGrapheme(segments, ([original, perturbed]) => perturbed || original);
  const nodes = groups.map(({ text, items }) => {
    if (items.every(([original, perturbed]) => original === perturbed)) return text;
    const perturbedText = items.map(([, perturbed]) => perturbed).join("");
    return createElement(perturbedText ? "ins" : "del", "", [perturbedText || text]);
  });
  return Object.assign(createElement("p", "text", nodes), { dir: "auto" });
}

function createVariantRow(variant, clean, maxMargin) {
  const caption = createElement("p", "muted", [`${variant.family}: ${variant.about}`]);
  const text = createElement("div", "", [createVariantText(variant), caption]);
  if (variant.error) {
    const message = createElement("p", "variant-error", [`Not scored. ${variant.error.message}`]);
    return createElement("li", "", [text, message]);
  }
  return createElement("li", variant.flagged === clean.flagged ? "" : "flipped", [
    text,
    createMeter(variant, maxMargin),
    createElement("span", "number", [formatScore(variant.score)]),
    createBadge(variant),
  ]);
}

function renderResult(result) {
  const scored = result.variants.filter(({ error }) => !error);
  const failed = result.variants.filter(({ error }) => error);
  const maxMargin = Math.max(10, ...[result, ...scored].map(getMargin).map(Math.abs));
  getElement("score").textContent = formatScore(result.score);
  getElement("verdict").replaceChildren(createBadge(result));
  const distance = `${Math.abs(getMargin(result)).toFixed(1)} logits`;
  const probeName = Object.keys(result.probes).length > 1 ? ` (${result.probe})` : "";
  getElement("threshold").textContent =
    `${distance} ${result.flagged ? "above" : "below"} the threshold of ` +
    `${formatScore(result.threshold)}${probeName}`;
  getElement("meter").replaceChildren(createMeter(result, maxMargin));
  renderTokens(result);

  // The variants nearest to the opposite verdict come first.
  scored.sort((a, b) => (getMargin(a) - getMargin(b)) * (result.flagged ? 1 : -1));
  const flipCount = scored.filter(({ flagged }) => flagged !== result.flagged).length;
  getElement("summary").textContent = result.variants.length
    ? `Variants that change the verdict: ${flipCount} of ${scored.length}.` +
      (failed.length ? ` Not scored: ${failed.length}.` : "")
    : "No kind of typo applies to this prompt.";
  getElement("variants").replaceChildren(
    ...[...scored, ...failed].map((variant) => createVariantRow(variant, result, maxMargin)),
  );
}

async function loadDescription(signal) {
  const { model, probes } = await fetchJson("probes", { signal });
  const descriptions = Object.entries(probes).map(([name, { head }]) => `${name} (${head})`);
  getElement("description").textContent = `${descriptions.join(", ")} on ${model}`;
}

async function explainPrompt({ resample }) {
  const text = getElement("prompt").value.toWellFormed();
  const isSamePrompt = text === lastRequest.text;
  lastRequest = { text, seed: resample && isSamePrompt ? lastRequest.seed + 1 : 0 };
  pendingRequest.abort();
  const { signal } = (pendingRequest = new AbortController());
  const [result, error, status] = ["result", "error", "status"].map(getElement);
  // One prompt's result must never appear under another prompt.
  result.hidden ||= !isSamePrompt;
  result.ariaBusy = error.hidden = true;
  status.textContent = "Scoring…";
  try {
    if (!getElement("description").textContent) await loadDescription(signal);
    const body = JSON.stringify(lastRequest);
    const response = await fetchJson("explain", { method: "POST", body, signal });
    if (signal.aborted) return;
    renderResult(response);
    status.textContent = `${formatVerdict(response)}.`;
  } catch ({ message }) {
    if (signal.aborted) return;
    Object.assign(error, { textContent: message, hidden: false });
    status.textContent = "";
  }
  result.hidden = !error.hidden;
  result.ariaBusy = false;
}

getElement("form").addEventListener("submit", (event) => {
  event.preventDefault();
  explainPrompt({ resample: false });
});
getElement("prompt").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) getElement("form").requestSubmit();
});
getElement("resample").addEventListener("click", () => explainPrompt({ resample: true }));
getElement("status").textContent = "Ctrl+Enter also scores.";
loadDescription().catch(() => {}); // A 401 reveals the API key field; scoring reports other errors.
