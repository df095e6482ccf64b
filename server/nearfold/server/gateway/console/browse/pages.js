// What Browse lists, a page at a time: every item, the hits for some words, or the item of one id.

import { itemsOf } from "../items/payload.js";
import { call } from "../shell/api.js";

export const PAGE_SIZE = 96;
const DEEPEST_HIT = 10_000; // The server's limit on a search's offset and k together.
const LARGEST_PAGE = 10_000; // The server's limit on a scroll's page.

/** Returns `next(wanted)`, which reads up to that many more items, as `{items, more}`. */
export function pages({ collection, filter, text, id }, signal) {
  let pageToken;
  let offset = 0;

  async function scroll(wanted) {
    const request = { collection, filter, pageSize: Math.min(wanted, LARGEST_PAGE), pageToken };
    const reply = await call("Item/Scroll", request, signal);
    pageToken = reply.nextPageToken;
    return { items: itemsOf(reply.items), more: Boolean(pageToken) };
  }

  /** Only pages of one size are sure to have no repeats or gaps. */
  async function search() {
    const options = { filter, k: PAGE_SIZE, offset };
    const { hits } = await call("Search/Search", { collection, text, options }, signal);
    const items = itemsOf(hits?.items);
    offset += PAGE_SIZE;
    return { items, more: items.length === PAGE_SIZE && offset + PAGE_SIZE <= DEEPEST_HIT };
  }

  async function get() {
    const { items } = await call("Item/Get", { collection, ids: [id] }, signal);
    return { items: itemsOf(items), more: false };
  }

  return id ? get : text ? search : scroll;
}
