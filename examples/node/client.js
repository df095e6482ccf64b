// A client made from the .proto files alone, with no generated code.
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const { NEARFOLD_SERVER = "127.0.0.1:7450", NEARFOLD_API_KEY } = process.env;
const DEADLINE_MS = 30_000;

const files = ["collections", "items", "search", "sessions"].map((f) => `nearfold/v1/${f}.proto`);
const includeDirs = [fileURLToPath(new URL("../../proto", import.meta.url))];
const definitions = protoLoader.loadSync(files, { includeDirs, arrays: true });
const { v1 } = grpc.loadPackageDefinition(definitions).nearfold;

const metadata = new grpc.Metadata();
if (NEARFOLD_API_KEY) metadata.set("authorization", `Bearer ${NEARFOLD_API_KEY}`);

function connect(Service) {
  const isLocal = /^(localhost|127(\.\d+){3}|\[::1\]):/.test(NEARFOLD_SERVER);
  const options = { "grpc.enable_http_proxy": isLocal ? 0 : 1 };
  const stub = new Service(NEARFOLD_SERVER, grpc.credentials.createInsecure(), options);
  return (method, request) =>
    promisify(stub[method]).call(stub, request, metadata, { deadline: Date.now() + DEADLINE_MS });
}
const collections = connect(v1.CollectionService);
const items = connect(v1.ItemService);
const search = connect(v1.SearchService);
const sessions = connect(v1.SessionService);

// A hundred points on a circle, sent in the cheap form: float32 bytes, end to end.
const collection = "node-circle";
const ids = Array.from({ length: 100 }, (_, row) => String(row));
const angles = ids.map((_, row) => (2 * Math.PI * row) / ids.length);
const values = Float32Array.from(angles.flatMap((angle) => [Math.cos(angle), Math.sin(angle)]));
const vectors = { packed: Buffer.from(values.buffer), dim: 2 };
const payloads = angles.map((angle) => JSON.stringify({ angle }));

await collections("CreateCollection", { name: collection, settings: { dim: 2, metric: "METRIC_L2" } });
try {
  await items("Upsert", { collection, items: { ids, vectors, payloads } });

  const [vector, options] = [{ values: [0, 1] }, { k: 5 }];
  const { hits } = await search("Search", { collection, vector, options });
  console.log("nearest:", hits.items.ids, JSON.parse(hits.items.payloads[0]));

  const { session } = await sessions("StartSession", { collection, examples: [{ vector }], options });
  const marks = { relevant: [{ id: "27" }], irrelevant: [{ id: "23" }] };
  const next = await sessions("Feedback", { session: session.id, ...marks });
  console.log("after feedback:", next.session.page.items.ids);
  await sessions("CloseSession", { session: session.id });
} finally {
  await collections("DropCollection", { collection });
}
