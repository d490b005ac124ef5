"""The local web server for an index. ``guard`` checks each request, and ``routes`` passes it to a handler.

The handlers are in ``searching``, ``viewing``, ``answering`` and ``reviewing``, and work on one ``session``.
``pages/sources/served/replies.d.ts`` gives the type of each reply.
"""
