"""Incidents' states, and the alerts that a mock receiver gets."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydantic import SecretStr

from stream.analytics.sink import discard_analytics
from stream.analytics.webhook import plain, signature
from stream.settings.services import signing_key
from tests.api.harness import Api, make_scored
from tests.support.system import eventually, metric

DAY = "2025-03-10"
SECRET = f"whsec_{base64.b64encode(b'a secret of 24 bytes....').decode()}"


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.status = [], 500
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_states_outlive_the_database_and_alerts_outlast_a_dead_receiver(system, receiver):
    def happen(incident, hour):
        (made,) = make_scored(1, f"{DAY}T{hour:02}:00", 1, prefix=f"{incident}{hour}")
        system.send(
            [made | {"incident": incident, "incident_title": "<!channel> broke"}], topic=system.topics.scored
        )

    def states(**query):
        reply = api.get("/memory/incidents", params={"date": DAY, **query}).json()
        return {each["incident"]: (each["state"], each["count"]) for each in reply.get("incidents", [])}

    url = f"http://127.0.0.1:{receiver.server_port}/hook"
    api = Api(system.start("api", alert_url=url, alert_secret=SECRET, page_url="https://example.com/agents"))
    happen("i", 1)
    eventually(lambda: metric(api.process, "surprise_alerts_undelivered") == 1)
    assert "answered 500" in system.run("doctor", check=False).stdout
    receiver.status = 204
    eventually(lambda: metric(api.process, "surprise_alerts_total", result="delivered") == 1)
    (headers, body), alert = receiver.posts[-1], json.loads(receiver.posts[-1][1])
    assert {each["webhook-id"] for each, _ in receiver.posts} == {alert["id"]}
    key, timestamp = signing_key(SecretStr(SECRET)), int(headers["webhook-timestamp"])
    assert headers["webhook-signature"] == signature(key, alert["id"], timestamp, body)
    expected = {
        "type": "incident.new",
        "tenant": "default",
        "incident": "i",
        "title": "<!channel> broke",
        "count": 1,
    }
    assert expected.items() <= alert.items()
    assert alert["url"].startswith(f"https://example.com/agents/?tenant=default&date={DAY}")
    assert "<" not in alert["text"]

    happen("j", 1)
    eventually(lambda: len(states()) == 2)
    assert api.put("/memory/incidents/i", json={"state": "resolved"}).json()["state"] == "resolved"
    assert api.put("/memory/incidents/j", params={"state": "ignored"}).is_success
    assert api.put("/memory/incidents/k", json={"state": "open"}).status_code == 404
    assert api.put("/memory/incidents/i", json={"state": "done"}).status_code == 422
    assert states(state="resolved") == {"i": ("resolved", 1)}
    system.operate(discard_analytics)
    eventually(lambda: states() == {"i": ("resolved", 1), "j": ("ignored", 1)})
    for incident in "ji":
        happen(incident, 2)
    eventually(lambda: states() == {"i": ("open", 2), "j": ("ignored", 2)})
    eventually(lambda: json.loads(receiver.posts[-1][1])["type"] == "incident.back")
    assert json.loads(receiver.posts[-1][1])["incident"] == "i"


def test_the_signature_is_that_of_standard_webhooks():
    """The example is from the tests of its reference libraries."""
    key = signing_key(SecretStr("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"))
    signed = signature(key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, b'{"test": 2432232314}')
    assert signed == "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="


def test_a_title_makes_no_mention_link_or_markup():
    quoted = plain("`` <@U1> @everyone\n[pay](https://example.com) \u202e*now*")
    assert quoted == "`'' &lt;@\u200bU1&gt; @\u200beveryone [pay](https:\u200b//example.com) *now*`"
