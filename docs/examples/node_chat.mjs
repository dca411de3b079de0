// `node node_chat.mjs URL NAME`: stores each line of input as a user's turn, then prints the context as JSON.
// URL is that of `recentd serve --http-port`, and RECENTD_HTTP_TOKEN holds its token.

import { createInterface } from "node:readline";

const [url, conversation] = process.argv.slice(2);

async function call(op, fields = {}) {
  const response = await fetch(`${url}/recentd/${op}`, {
    method: "POST",
    headers: { authorization: `Bearer ${process.env.RECENTD_HTTP_TOKEN}`, "content-type": "application/json" },
    body: JSON.stringify({ conversation, ...fields }),
  });
  const { result, error } = await response.json();
  if (error) throw new Error(`${error.code}: ${error.message}`);
  return result;
}

for await (const content of createInterface({ input: process.stdin })) {
  const { tokens, budget } = await call("turn", { messages: [{ role: "user", content }] });
  console.error(`${tokens} of ${budget} tokens`);
}
console.log(JSON.stringify((await call("context")).messages));
