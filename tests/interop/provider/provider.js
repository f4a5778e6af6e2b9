// A certified OpenID Connect provider on loopback. Its sign-in page takes any password.
// The argument is a JSON file with the port, the client and the people. It is read again for each sign-in.
import { generateKeyPairSync } from "node:crypto";
import { readFileSync } from "node:fs";
import Provider from "oidc-provider";

const settings = () => JSON.parse(readFileSync(process.argv[2], "utf8"));
const { port, client, claimsInIdToken } = settings();
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [client],
  claims: { openid: ["sub"], profile: ["preferred_username", "groups", "realm_access"] },
  conformIdTokenClaims: !claimsInIdToken,
  cookies: { keys: ["only for tests"] },
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  pkce: { required: () => true },
  findAccount: (context, sub) => ({ accountId: sub, claims: () => ({ sub, ...settings().people[sub] }) }),
});

// Its own pages would fetch a font from the internet.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") {
    context.body = context.body.replace(/@import url\([^)]*\);/g, "");
  }
});

provider.listen(port, "127.0.0.1");
