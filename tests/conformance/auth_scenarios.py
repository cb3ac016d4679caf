"""The `auth=` value that a user would write for each of the conformance suite's authorization scenarios."""

import aiohttp

from mcpmint.auth import ClientCredentials, EnterpriseAuth, OAuth, WorkloadIdentity

CLIENT_METADATA_URL = "https://conformance-test.local/client-metadata.json"


async def visit(url):
    """Stands in for the browser: the suite's authorization server redirects at once."""
    async with aiohttp.ClientSession() as browser, browser.get(url) as page:
        await page.read()


def auth_for(scenario, context):
    """None for a scenario without authorization. `context` holds the credentials that the suite hands out."""
    if not scenario.startswith("auth/"):
        return None
    client_id = context.get("client_id")
    # Most scenarios hand out credentials without saying whose they are.
    whose = {"issuer": context["issuer"]} if "issuer" in context else {"trust_any_issuer": True}
    credentials = {"client_secret": context.get("client_secret"), **whose}
    match scenario.removeprefix("auth/"):
        case "client-credentials-basic":
            return ClientCredentials(client_id, **credentials)
        case "client-credentials-jwt":
            key, algorithm = context["private_key_pem"], context.get("signing_algorithm")
            return ClientCredentials(client_id, private_key=key, algorithm=algorithm, **whose)
        case "enterprise-managed-authorization":
            idp = {name: context[name] for name in ("idp_issuer", "idp_client_id")}
            return EnterpriseAuth(client_id, id_token=context["idp_id_token"], **idp, **credentials)
        case "wif-jwt-bearer":
            return WorkloadIdentity(context["valid_jwt"], client_id=client_id, **whose)
        case "basic-cimd":
            return OAuth(client_metadata_url=CLIENT_METADATA_URL, open_url=visit)
        case _:
            return OAuth(client_id, open_url=visit, **credentials)
