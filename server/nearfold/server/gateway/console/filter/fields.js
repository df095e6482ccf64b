// The fields that a collection's payloads have.

import { call } from "../shell/api.js";
import { closest } from "./spelling.js";

const COMMON_VALUES = 200;

export class Fields {
  #listed = null;

  constructor(collection, signal) {
    Object.assign(this, { collection, signal });
  }

  /** `[{path, count, kinds}]`, asked for when it is first needed, and again after a failure. */
  list() {
    this.#listed ??= this.#call("Item/Fields").then(
      ({ fields }) => fields,
      (error) => {
        this.#listed = null;
        throw error;
      },
    );
    return this.#listed;
  }

  /** A field, if any item has it. One that is too rare to be listed has no `kinds`. */
  async find(path) {
    const listed = (await this.list()).find((field) => field.path === path);
    return listed ?? ((await this.anyMatch({ field: path, exists: true })) ? { path } : undefined);
  }

  async anyMatch(filter) {
    return Number((await this.#call("Item/Count", { filter })).count) > 0;
  }

  /** A field's commonest values, as `[{value, count}]`. Each value is JSON text. */
  async facets(field, limit, filter) {
    return (await this.#call("Item/Facets", { field, limit, filter })).facets;
  }

  /** The path that is likeliest to be meant by `typed`, if there is any field. */
  async nearestPath(typed) {
    const paths = (await this.list()).map(({ path }) => path);
    return closest(typed, paths, (path) => [path, path.split(".").at(-1)])?.name;
  }

  /** A common value of `field` that is only a slip away from `typed`, if there is one. */
  async nearestValue(field, typed) {
    const values = (await this.facets(field, COMMON_VALUES)).map(({ value }) => JSON.parse(value));
    const found = closest(
      typed,
      values.filter((value) => typeof value === "string"),
    );
    return found?.distance <= typed.length / 3 ? found.name : undefined;
  }

  #call(name, request) {
    return call(name, { collection: this.collection, ...request }, this.signal);
  }
}
