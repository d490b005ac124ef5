"""The client for S3. It calls the API through s3fs, whose own methods hide a reply's range and ETag."""

import io
from typing import IO, Any

from gpu_hcp.core.stores.client import CHUNK_BYTES, Client, Page
from gpu_hcp.core.stores.replies import RangeReply, Status, range_length, version_of, versions_of


class S3Client(Client):
    lists_recursively = True

    def __init__(self, origin: str, connections: int) -> None:
        import fsspec

        defaults = {"max_pool_connections": connections, "retries": {"total_max_attempts": 1}}
        config = defaults | fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        super().__init__(origin, config_kwargs=config, max_concurrency=1)
        self.files.retries = 1

    def status(self, url: str) -> Status:
        head = self.files.call_s3("head_object", **_address(url))
        return Status(head["ContentLength"], versions_of(head.get("ETag")))

    def is_folder(self, url: str) -> bool:
        listed = self.files.call_s3("list_objects_v2", **_below(url), MaxKeys=1)
        return bool(listed.get("Contents")) or not _address(url)["Key"]

    def list_page(self, folder: str, token: object = None, prefix: str = "", recursive: bool = False) -> Page:
        """List up to a thousand keys. fsspec's own listing would hold all of a bucket's in memory."""
        request: dict[str, Any] = _below(folder)
        skipped = len(request["Prefix"])
        request["Prefix"] += prefix
        if not recursive:
            request["Delimiter"] = "/"
        if token:
            request["ContinuationToken"] = token
        page = self.files.call_s3("list_objects_v2", **request)
        entries = {each["Prefix"][skipped:-1]: Status(0, (), True) for each in page.get("CommonPrefixes", ())}
        for each in page.get("Contents", ()):
            if not each["Key"].endswith("/"):
                versions = (version_of(each["ETag"]),) if each.get("ETag") else ()
                entries[each["Key"][skipped:]] = Status(each["Size"], versions)
        return entries, page["NextContinuationToken"] if page.get("IsTruncated") else None

    def read(self, url: str) -> bytes:
        self.download(url, content := io.BytesIO())
        return content.getvalue()

    def download(self, url: str, target: IO[bytes]) -> None:
        self._receive(self.files.call_s3("get_object", **_address(url)), target)

    def read_range(self, url: str, start: int, end: int) -> RangeReply | None:
        try:
            reply = self.files.call_s3("get_object", **_address(url), Range=f"bytes={start}-{end - 1}")
        except OSError as error:
            if "InvalidRange" in str(error.__cause__):  # The object has become shorter.
                return None
            raise
        length = range_length(reply.get("ContentRange"), start, end)
        if length is None:
            self._receive(reply, None)
            return None
        self._receive(reply, content := io.BytesIO())
        return RangeReply(content.getvalue(), versions_of(reply.get("ETag"))) if content.tell() == length else None

    def _receive(self, reply: dict[str, Any], target: IO[bytes] | None) -> None:
        """Copy a reply's body, or with no target drop it. botocore raises an error if it is cut short."""
        from fsspec.asyn import sync

        async def receive() -> None:
            try:
                while target is not None and (chunk := await reply["Body"].read(CHUNK_BYTES)):
                    target.write(chunk)
            finally:
                reply["Body"].close()

        sync(self.files.loop, receive)


def _address(url: str) -> dict[str, str]:
    bucket, _, key = url.partition("://")[2].partition("/")
    return {"Bucket": bucket, "Key": key}


def _below(folder: str) -> dict[str, str]:
    bucket, key = _address(folder).values()
    return {"Bucket": bucket, "Prefix": f"{key}/" if key else ""}
