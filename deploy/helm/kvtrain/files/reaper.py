"""Detaches a release's pods from their Jobs once their node has failed to end them in time.

A Job with a podFailurePolicy replaces a deleted pod only after its node has reported the end, which
a dead node never does. The detached pod stays deleted, so a node that returns still kills it.
"""

import http.client
import json
import os
import ssl
import sys
import time
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
# A live node needs a moment to report a pod that it has killed.
MARGIN = timedelta(seconds=5)
POLL_SECONDS = 3
# A Job lets go of a pod that has lost its labels. So does the Service, whose name for the pod then
# leads only to its successor.
DETACH = {"metadata": {"labels": None}}


def call(method: str, suffix: str, body: Any = None) -> tuple[Any, datetime]:
    """Returns the answer about the namespace's pods, and the API server's time."""
    server = http.client.HTTPSConnection(
        os.environ["KUBERNETES_SERVICE_HOST"],
        int(os.environ["KUBERNETES_SERVICE_PORT"]),
        timeout=30,
        context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"),
    )
    # The token is read each time, since the node renews it.
    headers = {
        "Authorization": "Bearer " + (ACCOUNT / "token").read_text(),
        "Content-Type": "application/merge-patch+json",
    }
    path = f"/api/v1/namespaces/{(ACCOUNT / 'namespace').read_text()}/pods{suffix}"
    try:
        server.request(method, path, body and json.dumps(body), headers)
        reply = server.getresponse()
        if reply.status != 200:
            raise OSError(f"{method} {path}: {reply.status} {reply.read().decode()}")
        return json.load(reply), parsedate_to_datetime(reply.headers["Date"])
    finally:
        server.close()


def detach_overdue_pods(release: str) -> None:
    query = {
        "labelSelector": f"app.kubernetes.io/name=kvtrain,app.kubernetes.io/instance={release},"
        "batch.kubernetes.io/job-name",
        "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed",
    }
    pods, now = call("GET", "?" + urlencode(query))
    for pod in pods["items"]:
        # This is the end of the pod's grace period.
        due = pod["metadata"].get("deletionTimestamp")
        if due and now > datetime.strptime(due, "%Y-%m-%dT%H:%M:%S%z") + MARGIN:
            name = pod["metadata"]["name"]
            call("PATCH", "/" + name, DETACH)
            print(f"detached {name}, which node {pod['spec'].get('nodeName')} has not ended")


if __name__ == "__main__":
    while True:
        try:
            detach_overdue_pods(sys.argv[1])
        except (OSError, http.client.HTTPException) as error:
            print(error)
        sys.stdout.flush()
        time.sleep(POLL_SECONDS)
