// Draws values over time as SVG. A value is {at, text, kind, quality, y}: `at` in microseconds, `y` null for a gap.

const SECOND = 1e6;
const DAY = 86_400;
const TIME_STEPS = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, DAY, 2 * DAY, 7 * DAY, 14 * DAY];
const [TOP, RIGHT, BOTTOM] = [10, 12, 38];
const SILENCE = 10;

export const utc = (at) => new Date(Math.floor(at / 1000)).toISOString().replace("T", " ").replace(/(\.000)?Z$/, "");

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

/** Round numbers that enclose the values, each with its label. */
function valueTicks(values) {
  let [low, high] = values.reduce(([a, b], { y }) => [Math.min(a, y), Math.max(b, y)], [Infinity, -Infinity]);
  const size = Math.max(Math.abs(low), Math.abs(high));
  if (high - low <= size * 1e-12) [low, high] = [low - (size / 10 || 1), high + (size / 10 || 1)];
  const rough = high / 5 - low / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const decimals = Math.max(0, -Math.floor(Math.log10(step)));
  const digits = Math.min(16, Math.max(0, Math.floor(Math.log10(size || 1)) - Math.floor(Math.log10(step))));
  const fixed = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
  const label = (y) => (decimals > 6 || size >= 1e12 ? y.toExponential(digits) : y.toLocaleString("en", fixed));
  const first = Math.floor(low / step);
  return Array.from({ length: Math.ceil(high / step) - first + 1 }, (_, n) => (first + n) * step).map((y) => [y, label(y)]);
}

/** Each tick has a label, and a date under it wherever the day changes. */
function timeTicks(start, end, width) {
  const seconds = TIME_STEPS.find((step) => (width * step * SECOND) / (end - start) >= 76) ?? TIME_STEPS.at(-1);
  const step = seconds * SECOND;
  const ticks = [];
  for (let at = Math.ceil(start / step) * step; at <= end; at += step) {
    const [date, time] = utc(at).split(" ");
    const isNewDay = !ticks.length || !utc(at - step).startsWith(date);
    ticks.push(seconds >= DAY ? [at, date, ""] : [at, time.slice(0, seconds < 60 ? 8 : 5), isNewDay ? date : ""]);
  }
  return ticks;
}

/** The outlines by CSS class. Bad values part the line, and it is dashed where values were far apart. */
function outlines(values, x, y, isBoolean, floor) {
  const pauses = values.slice(1).map((value, index) => value.at - values[index].at).filter(Boolean).sort((a, b) => a - b);
  const longest = isBoolean ? Infinity : SILENCE * pauses[pauses.length >> 1];
  const isJoined = (a, b) => a && b && a.y !== null && b.y !== null && !(b.at - a.at > longest);
  const drawn = { line: "", dots: "", silence: "", bad: "", uncertain: "" };
  values.forEach((value, index) => {
    const before = values[index - 1];
    const across = x(value.at);
    if (value.y === null) {
      if (isBoolean && before && before.y !== null) drawn.line += `H${across}`;
      drawn.bad += `M${across - 3} ${floor - 7}l6 6m0 -6l-6 6`;
      return;
    }
    const place = `${across} ${y(value.y)}`;
    if (isJoined(before, value)) drawn.line += isBoolean ? `H${across}V${y(value.y)}` : `L${place}`;
    else drawn.line += `M${place}`;
    if (before && before.y !== null && !isJoined(before, value)) drawn.silence += `M${x(before.at)} ${y(before.y)}L${place}`;
    if (values.length <= 60 || !(isJoined(before, value) || isJoined(value, values[index + 1]))) drawn.dots += `M${place}h0`;
    if (value.quality === "Uncertain") drawn.uncertain += `M${place}m-4 3h8l-4 -7z`;
  });
  return drawn;
}

/** Returns `instantAt`, for a distance from the box's left edge, and `point`, which marks one value or none. */
export function plot(box, values, start, end) {
  const { clientWidth: width, clientHeight: height } = box;
  const good = values.filter((value) => value.y !== null);
  const isBoolean = good.length > 0 && good.every((value) => value.kind === "boolean");
  const levels = isBoolean ? [[0, "false"], [1, "true"]] : good.length ? valueTicks(good) : [];
  const [low, high] = isBoolean || !good.length ? [-0.25, 1.25] : [levels[0][0], levels.at(-1)[0]];
  const left = 14 + 6.6 * Math.max(3, ...levels.map(([, label]) => label.length));
  const floor = height - BOTTOM;
  const tenth = (number) => Math.round(number * 10) / 10;
  const x = (at) => tenth(left + ((at - start) / (end - start)) * (width - left - RIGHT));
  const y = (value) => tenth(floor - ((value - low) / (high - low)) * (floor - TOP));

  const svg = shape("svg", { "aria-hidden": "true" });
  const write = (text, across, down, anchor) => svg.append(shape("text", { x: across, y: down, "text-anchor": anchor }, text));
  let grid = `M${left} ${floor}H${width - RIGHT}`;
  for (const [level, label] of levels.filter(([level]) => Number.isFinite(y(level)))) {
    grid += `M${left} ${y(level)}H${width - RIGHT}`;
    write(label, left - 8, y(level) + 4, "end");
  }
  for (const [at, label, date] of timeTicks(start, end, width - left - RIGHT)) {
    grid += `M${x(at)} ${TOP}V${floor + 4}`;
    if (x(at) > width - 3.4 * label.length) continue;
    write(label, x(at), floor + 17, "middle");
    if (x(at) < width - 64) write(date, x(at), floor + 31, "middle");
  }
  write("UTC", width - RIGHT, floor + 31, "end");
  svg.append(shape("path", { class: "grid", d: grid }));
  for (const [name, d] of Object.entries(outlines(values, x, y, isBoolean, floor))) svg.append(shape("path", { class: name, d }));
  const cursor = svg.appendChild(shape("g", {}));
  box.replaceChildren(svg);

  return {
    instantAt: (across) => start + ((across - left) / (width - left - RIGHT)) * (end - start),
    point(value) {
      cursor.replaceChildren();
      if (value) cursor.append(shape("path", { class: "cursor", d: `M${x(value.at)} ${TOP}V${floor}` }));
      if (value && value.y !== null) cursor.append(shape("circle", { cx: x(value.at), cy: y(value.y), r: 4.5 }));
    },
  };
}
