// Finds what a mistyped word was meant to be.

const LONGEST = 100; // Characters that are compared. A value may be a whole document.

/** The closest of `names` in any case, as `{name, distance}`. `spellings` gives a name's forms. */
export function closest(typed, names, spellings = (name) => [name]) {
  const folded = (text) => text.slice(0, LONGEST).toLowerCase();
  const scored = names.map((name) => ({
    name,
    distance: Math.min(...spellings(name).map((one) => editDistance(folded(typed), folded(one)))),
  }));
  return scored.sort((a, b) => a.distance - b.distance || a.name.length - b.name.length)[0];
}

/** The fewest insertions, deletions, changes and swaps of neighbours that turn `a` into `b`. */
function editDistance(a, b) {
  const rows = [Array.from({ length: b.length + 1 }, (_, j) => j)];
  for (let i = 1; i <= a.length; i++) {
    const row = (rows[i] = [i]);
    for (let j = 1; j <= b.length; j++) {
      const swapped = i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      row[j] = Math.min(
        rows[i - 1][j] + 1,
        row[j - 1] + 1,
        rows[i - 1][j - 1] + (a[i - 1] === b[j - 1] ? 0 : 1),
        swapped ? rows[i - 2][j - 2] + 1 : Infinity,
      );
    }
  }
  return rows[a.length][b.length];
}
