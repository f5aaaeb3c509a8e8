"""A new bucket on an S3-compatible server on loopback."""

import uuid

import boto3


class Bucket:
    def __init__(self, endpoint):
        self._client = boto3.Session().client("s3", endpoint_url=endpoint)
        self._name = uuid.uuid4().hex
        self._client.create_bucket(Bucket=self._name)
        self.url = f"s3://{self._name}"

    def put(self, key, content):
        self._client.put_object(Bucket=self._name, Key=key, Body=content)
        return f"{self.url}/{key}"

    def upload(self, folder, prefix):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())
        return f"{self.url}/{prefix}"

    def delete(self, key):
        self._client.delete_object(Bucket=self._name, Key=key)
