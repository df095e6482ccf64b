// What a new user needs to know to get a first file in.

import { h } from "./dom.js";

const code = (text) => h("code", {}, text);

export const importAdvice = (collection) => [
  h("pre", {}, `nearfold import ${collection} FILE`),
  h(
    "ul.steps",
    {},
    h(
      "li",
      {},
      "The file must hold a vector for each item, such as an embedding or columns of numbers. ",
      "Nearfold does not turn text into vectors. The other columns become the payload.",
    ),
    h(
      "li",
      {},
      "It may be CSV, TSV, JSON, Parquet, Arrow, NumPy, HDF5, safetensors, .fvecs or word2vec ",
      "text, or a folder of pictures.",
    ),
    h(
      "li",
      {},
      ["If this server's gRPC address is not 127.0.0.1:7450, add ", code("--server HOST:PORT")],
      [". ", code("nearfold serve"), " prints it at the start; it is not this page's port."],
    ),
  ),
];
