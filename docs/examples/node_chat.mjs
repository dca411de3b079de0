// `node node_chat.mjs NAME`: stores each line of input as a user's turn, then prints the context as JSON.

import { createInterface } from "node:readline";
import { connect } from "./recentd.mjs";

const client = await connect();
const chat = client.conversation(process.argv[2] ?? "node-example");
for await (const content of createInterface({ input: process.stdin })) {
  const { tokens, budget } = await chat.turn({ role: "user", content });
  console.error(`${tokens} of ${budget} tokens`);
}
console.log(JSON.stringify((await chat.context()).messages));
client.close();
