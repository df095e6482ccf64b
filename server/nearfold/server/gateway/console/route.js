// Where the user is: `collection`, `view`, `where`, `show`, and `session` with its filter `within`.
// It lives in the URL's fragment, which survives a reload and is never sent to a server.

export const route = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The address of the present route with `changes`. An empty value removes a field. */
export function link(changes) {
  const fields = Object.entries({ ...route(), ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(fields)}`;
}

export function go(changes) {
  location.hash = link(changes);
}
