"""The handlers that show one photo: its details, its picture and, for a shot, its video."""

from itertools import zip_longest
from typing import Any

import numpy as np
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response

from gpu_hcp.core.urls import is_url
from gpu_hcp.model.model import Model
from gpu_hcp.readers import Source
from gpu_hcp.search import browsing
from gpu_hcp.search.catalogue import Catalogue
from gpu_hcp.search.lookup import columns_at
from gpu_hcp.search.typed_names import folder_of
from gpu_hcp.web.server.messages import id_of, image_of, not_indexed, reply
from gpu_hcp.web.server.pictures import Uploads, picture_of
from gpu_hcp.web.server.session import Session

SIDES = {"small": 320, "large": 1600}


class Viewing:
    def __init__(self, session: Session, uploads: Uploads) -> None:
        self._session, self._uploads = session, uploads

    def photo(self, request: Request) -> Response:
        """Reply with one photo's tags and their boxes, the user's answers about it, and its other fields."""
        image = image_of(request.query_params.get("id", ""))

        def describe(catalogue: Catalogue, model: Model) -> dict[str, Any]:
            row = catalogue.rows_at({image}).get(image)
            if row is None or not (photo := browsing.photo_at(row, catalogue, model)):
                raise not_indexed()
            thresholds = dict(zip(model.concepts, model.thresholds.tolist(), strict=True))
            tags = [
                {"concept": name, "score": score, "box": box, "sure": score >= thresholds[name]}
                for (name, score), box in zip_longest(photo.tags, photo.boxes or ())
            ]
            return self._session.summaries([photo])[0] | {
                "tags": tags,
                "answers": list(catalogue.answers_at(np.array([row]))[0].items()),
                "keywords": photo.keywords or [],
                "folder": photo.root and id_of(folder_of(image)),
                "position": None if photo.latitude is None else (photo.latitude, photo.longitude),
                "shot": None if photo.start is None or is_url(image) else (photo.start, photo.end),
            }

        return reply(self._session.ask(describe))

    def picture(self, request: Request) -> Response:
        """Reply with a JPEG of an indexed or uploaded photo."""
        parameters = request.query_params
        side = SIDES.get(parameters.get("size", ""), SIDES["small"])
        if "dropped" in parameters:
            source = Source.of_file(self._uploads.path_of(parameters["dropped"]))
            return Response(picture_of(source, side), media_type="image/jpeg")
        image, content_hash = self._session.indexed_photo(parameters.get("id", ""))
        if not content_hash:
            raise HTTPException(410, "This photo has no file to show.")
        source = Source.of_file(image, self._session.listings)
        headers = {"ETag": '"{}-{}-{}"'.format(content_hash, *source.stamp()), "Cache-Control": "private, no-cache"}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(None, 304, headers)
        return Response(picture_of(source, side, content_hash), 200, headers, "image/jpeg")

    def video(self, request: Request) -> Response:
        """Reply with the local video file that a shot is from, if that is still the file that was indexed."""
        image = image_of(request.query_params.get("id", ""))

        def indexed_stamp(catalogue: Catalogue, _: Model) -> tuple[int, ...]:
            rows = list(catalogue.rows_at({image}).values())
            if not rows or is_url(image) or catalogue.describe(np.array(rows))[0][0].start is None:
                raise not_indexed()
            return tuple(columns_at(catalogue, ["stamp"], rows).stamp[0].tolist())

        if self._session.ask(indexed_stamp) != Source.of_file(image, self._session.listings).stamp():
            raise HTTPException(410, "This video is gone, or has changed since it was indexed.")
        return FileResponse(folder_of(image))
