"""secret.py PROJECT NAME prints a secret from Google's Secret Manager, as the pod's own account."""

import base64
import sys

import google.auth
from google.auth.transport.requests import AuthorizedSession

_SERVICE = "https://secretmanager.googleapis.com/v1"


def main(project: str, name: str) -> None:
    credentials, own = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    url = f"{_SERVICE}/projects/{project or own}/secrets/{name}/versions/latest:access"
    answer = AuthorizedSession(credentials).get(url, timeout=60)
    if not answer.ok:
        sys.exit(
            f"Can't read the secret {name} (status {answer.status_code}). Give the pods' service "
            "account the role roles/secretmanager.secretAccessor."
        )
    sys.stdout.buffer.write(base64.b64decode(answer.json()["payload"]["data"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
