"""A real S3 server on loopback, with faults on demand."""

import itertools

ERRORS = {"500": "InternalError", "503": "SlowDown", "403": "AccessDenied"}


class Server:
    """moto behind a layer that records requests and spoils some."""

    # All of moto's servers in a process share their objects, so no name may come twice.
    buckets = (f"bucket{number}" for number in itertools.count())

    def __init__(self):
        import boto3
        from moto.server import create_backend_app
        from werkzeug.serving import make_server

        self.app = create_backend_app("s3")
        self.requests, self.fault = [], lambda request: None
        self.http = make_server("127.0.0.1", 0, self, threaded=True)
        self.url = f"http://127.0.0.1:{self.http.server_port}"
        self.client = boto3.Session("testing", "testing", region_name="us-east-1").client("s3", endpoint_url=self.url)

    def __call__(self, environ, start_response):
        request = f"{environ['REQUEST_METHOD']} {environ['PATH_INFO']}"
        self.requests.append(request)
        fault = self.fault(request)
        if fault in ERRORS:
            start_response(f"{fault} Failed", [("Content-Type", "application/xml")])
            return [f"<Error><Code>{ERRORS[fault]}</Code><Message>{ERRORS[fault]}</Message></Error>".encode()]
        body = b"".join(self.app(environ, start_response))
        return [body[: len(body) // 2] if fault == "cut" else body]

    def put(self, objects):
        for key, content in objects.items():
            self.client.put_object(Bucket=self.bucket, Key=key, Body=content)
        return f"s3://{self.bucket}"

    def put_names(self, *names):
        return self.put({name: name for name in names})

    def downloads(self):
        requests, self.requests = self.requests, []
        return [request for request in requests if request.startswith(f"GET /{self.bucket}/")]
