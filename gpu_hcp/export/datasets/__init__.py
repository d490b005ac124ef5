"""Exports photos with their tags as a folder that another tool loads.

``writing`` is the entry point. It fills a ``new_folder`` with ``image_files``, each of which is a copy or the result of
``conversion``, and then has ``imagefolder`` or ``label_studio`` describe them.
"""
