// Runs common operations with the official client that the first argument names, and prints the results as JSON.
// The second argument is the base URL of the API on the sidecar.
import { Octokit } from "@octokit/rest";
import Stripe from "stripe";

const png: Buffer<ArrayBuffer> = Buffer.from([0x89, 0x50, 0x4e, 0x47, 0x00, 0xff]);

async function getErrorStatus(request: Promise<unknown>): Promise<number | undefined> {
  try {
    await request;
    return undefined;
  } catch (error) {
    const { status, statusCode } = error as { status?: number; statusCode?: number };
    return status ?? statusCode;
  }
}

async function useGitHub(baseUrl: string): Promise<unknown> {
  const octokit = new Octokit({ baseUrl, auth: "placeholder" });
  const repository = { owner: "acme", repo: "site" };
  const issues = await octokit.paginate(octokit.rest.issues.listForRepo, { ...repository, per_page: 1 });
  const file = await octokit.rest.repos.getContent({ ...repository, path: "src/cmd/main.go", ref: "release/1.0" });
  const asset = await octokit.rest.repos.uploadReleaseAsset({
    ...repository,
    baseUrl,
    release_id: 7,
    name: "logo.png",
    data: png as unknown as string,
    headers: { "content-type": "image/png" },
  });
  const review = await octokit.rest.pulls.createReview({
    ...repository,
    pull_number: 3,
    event: "COMMENT",
    comments: [{ path: "src/cmd/main.go", line: 12, body: "Typo" }],
  });
  return {
    issues: issues.map((issue): number => issue.number),
    statuses: [file.status, asset.status, review.status],
    deniedFile: await getErrorStatus(octokit.rest.repos.getContent({ ...repository, path: "secrets/key.pem" })),
  };
}

async function useStripe(baseUrl: string): Promise<unknown> {
  const url = new URL(baseUrl);
  // The client has no option for a base path, so its fetch function adds the sidecar's.
  const fetchFromSidecar: typeof fetch = (input, init): Promise<Response> => {
    const { pathname, search } = new URL(input instanceof Request ? input.url : input);
    return fetch(baseUrl + pathname + search, init);
  };
  const stripe = new Stripe("placeholder", {
    protocol: "http",
    host: url.hostname,
    port: url.port,
    telemetry: false,
    maxNetworkRetries: 0,
    httpClient: Stripe.createFetchHttpClient(fetchFromSidecar),
  });
  const customers = await stripe.customers
    .list({ limit: 1, created: { gte: 1700000000 }, expand: ["data.default_source"] })
    .autoPagingToArray({ limit: 10 });
  await stripe.checkout.sessions.create({
    mode: "payment",
    success_url: "https://shop.test/done",
    metadata: { order: "17" },
    line_items: [{ quantity: 2, price_data: { currency: "eur", unit_amount: 450, product_data: { name: "Pen" } } }],
  });
  await stripe.files.create({ purpose: "business_logo", file: { data: png, name: "logo.png", type: "image/png" } });
  await stripe.subscriptions.cancel("sub_1", { prorate: true });
  return {
    customers: customers.map((customer): string => customer.id),
    deniedSession: await getErrorStatus(
      stripe.checkout.sessions.create({
        mode: "payment",
        success_url: "https://shop.test/done",
        line_items: [{ quantity: 99, price: "price_1" }],
      }),
    ),
  };
}

const [client, baseUrl] = process.argv.slice(2);
console.log(JSON.stringify(await (client === "github" ? useGitHub : useStripe)(baseUrl)));
