// Loaded before each program of the tests, to end one that tries to fetch anything but a loopback address.
const fetchAnyURL = globalThis.fetch;

globalThis.fetch = (input, init) => {
  const url = new URL(input instanceof Request ? input.url : input);
  if (url.hostname !== "127.0.0.1") {
    console.error(`The program tried to fetch ${url}`);
    process.exit(1);
  }
  return fetchAnyURL(input, init);
};
