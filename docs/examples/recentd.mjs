// A small recentd client for Node: framing, pipelining, cursors and errors. It does not reconnect.

import { once } from "node:events";
import { createConnection } from "node:net";
import { homedir } from "node:os";
import { decode, encode } from "./msgpack.mjs";

const dataHome =
  process.platform === "darwin"
    ? `${homedir()}/Library/Application Support`
    : process.env.XDG_DATA_HOME || `${homedir()}/.local/share`;

export async function connect(path = process.env.RECENTD_SOCKET || `${dataHome}/recentd/recentd.sock`) {
  const socket = createConnection(path);
  await once(socket, "connect");
  return new Client(socket);
}

class Client {
  #socket;
  #waiting = new Map();
  #nextId = 1;
  #buffer = Buffer.alloc(0);
  #failure = new Error("the connection to recentd is closed");

  constructor(socket) {
    this.#socket = socket;
    socket.on("data", (data) => this.#receive(data));
    socket.on("error", (error) => (this.#failure = error));
    socket.on("close", () => this.#waiting.forEach(({ reject }) => reject(this.#failure)));
  }

  // Resolves to the result, or rejects with an Error that has the daemon's `code` and `details`.
  async call(op, fields = {}) {
    if (!this.#socket.writable) throw this.#failure;
    const id = this.#nextId++;
    const body = encode({ ...fields, id, op });
    const length = Buffer.alloc(4);
    length.writeUInt32BE(body.length);
    this.#socket.write(Buffer.concat([length, body]));
    return new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
  }

  conversation(conversation) {
    let held = { messages: [] };
    const context = async (op, fields) => {
      const base = held; // `keep` refers to the copy whose cursor was sent
      const reply = await this.call(op, { ...fields, conversation, cursor: base.cursor });
      held = { ...reply, messages: [...base.messages.slice(0, reply.keep ?? 0), ...reply.messages] };
      return structuredClone(held);
    };
    return {
      append: async (...messages) => (await this.call("append", { conversation, messages })).seq,
      turn: (...messages) => context("turn", { messages }),
      context: (options) => context("context", options),
    };
  }

  close() {
    this.#socket.end();
  }

  #receive(data) {
    this.#buffer = Buffer.concat([this.#buffer, data]);
    while (this.#buffer.length >= 4) {
      const end = 4 + this.#buffer.readUInt32BE();
      if (this.#buffer.length < end) return;
      const { id, result, error } = decode(this.#buffer.subarray(4, end));
      this.#buffer = this.#buffer.subarray(end);
      const failure = error && Object.assign(new Error(error.message), error);
      const caller = this.#waiting.get(id);
      this.#waiting.delete(id);
      if (id === null) this.#failure = failure; // the daemon is about to close the connection
      else if (failure) caller?.reject(failure);
      else caller?.resolve(result);
    }
  }
}
