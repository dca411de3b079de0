// Just enough msgpack for JSON data, so that the example needs no install. In an application, use a msgpack package.

function head(tag, size, write, value) {
  const bytes = Buffer.alloc(1 + size, tag);
  bytes[write](value, 1);
  return bytes;
}

export function encode(value) {
  if (value === null || value === undefined) return Buffer.of(0xc0);
  if (typeof value === "boolean") return Buffer.of(value ? 0xc3 : 0xc2);
  if (Number.isSafeInteger(value)) return head(0xd3, 8, "writeBigInt64BE", BigInt(value));
  if (typeof value === "number") return head(0xcb, 8, "writeDoubleBE", value);
  const sized = (tag, size, parts) => Buffer.concat([head(tag, 4, "writeUInt32BE", size), ...parts]);
  if (typeof value === "string") return sized(0xdb, Buffer.byteLength(value), [Buffer.from(value)]);
  if (Array.isArray(value)) return sized(0xdd, value.length, value.map(encode));
  const entries = Object.entries(value).filter(([, inner]) => inner !== undefined);
  return sized(0xdf, entries.length, entries.flat().map(encode));
}

export function decode(bytes) {
  let at = 0;
  const take = (size) => bytes.subarray(at, (at += size));
  const unsigned = (size) => (size === 8 ? Number(take(8).readBigUInt64BE()) : take(size).readUIntBE(0, size));
  const signed = (size) => (size === 8 ? Number(take(8).readBigInt64BE()) : take(size).readIntBE(0, size));
  const text = (size) => take(size).toString();
  const array = (length) => Array.from({ length }, next);
  const map = (length) => Object.fromEntries(Array.from({ length }, () => [next(), next()]));

  function next() {
    const tag = bytes[at++];
    if (tag < 0x80) return tag;
    if (tag < 0x90) return map(tag - 0x80);
    if (tag < 0xa0) return array(tag - 0x90);
    if (tag < 0xc0) return text(tag - 0xa0);
    if (tag >= 0xe0) return tag - 0x100;
    if (tag === 0xc0) return null;
    if (tag === 0xc2 || tag === 0xc3) return tag === 0xc3;
    if (tag === 0xca) return take(4).readFloatBE();
    if (tag === 0xcb) return take(8).readDoubleBE();
    if (tag >= 0xde) return map(unsigned(2 << (tag - 0xde)));
    if (tag >= 0xdc) return array(unsigned(2 << (tag - 0xdc)));
    if (tag >= 0xd9) return text(unsigned(1 << (tag - 0xd9)));
    if (tag >= 0xd0 && tag <= 0xd3) return signed(1 << (tag - 0xd0));
    if (tag >= 0xcc && tag <= 0xcf) return unsigned(1 << (tag - 0xcc));
    throw new Error(`msgpack type 0x${tag.toString(16)} is not JSON data`);
  }
  return next();
}
