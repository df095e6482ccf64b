// The geometry of the map. A point is `{key, x, y}`.

/** A map has no up or left. Turns, and perhaps mirrors, this one to lie closest to the last. */
export function turnedToward(before, points) {
  const shared = points.filter(({ key }) => before.has(key));
  const [now, then] = [centred(shared), centred(shared.map(({ key }) => before.get(key)))];
  const fit = (mirror) => {
    const cos = sum(now.map(({ x, y }, at) => x * then[at].x + mirror * y * then[at].y));
    const sin = sum(now.map(({ x, y }, at) => x * then[at].y - mirror * y * then[at].x));
    return { mirror, angle: Math.atan2(sin, cos), agreement: Math.hypot(cos, sin) };
  };
  const { mirror, angle } = [fit(1), fit(-1)].sort((a, b) => b.agreement - a.agreement)[0];
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  return points.map((point) => {
    const [x, y] = [point.x, mirror * point.y];
    return { ...point, x: cos * x - sin * y, y: sin * x + cos * y };
  });
}

export function inUnitSquare(points) {
  const extent = (values) => [Math.min(...values), Math.max(...values)];
  const [left, right] = extent(points.map(({ x }) => x));
  const [top, bottom] = extent(points.map(({ y }) => y));
  const size = Math.max(right - left, bottom - top) || 1;
  return points.map((point) => ({
    ...point,
    x: 0.5 + (point.x - (left + right) / 2) / size,
    y: 0.5 + (point.y - (top + bottom) / 2) / size,
  }));
}

/** Those of `points` that can be `gap` apart on an axis. Earlier ones come first. */
export function spacedOut(points, gap) {
  const kept = [];
  for (const point of points) {
    const isClear = ({ x, y }) => Math.max(Math.abs(x - point.x), Math.abs(y - point.y)) >= gap;
    if (kept.every(isClear)) kept.push(point);
  }
  return new Set(kept);
}

function centred(points) {
  const mean = (axis) => sum(points.map((point) => point[axis])) / points.length;
  const [x, y] = [mean("x"), mean("y")];
  return points.map((point) => ({ x: point.x - x, y: point.y - y }));
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
