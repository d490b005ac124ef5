"""The file extensions of the photo formats that are decoded."""

RAW_EXTENSIONS = (
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf", ".rw2", ".rwl"),
    *(".pef", ".srw", ".3fr", ".fff", ".iiq", ".erf", ".mef", ".mos", ".mrw", ".dcr", ".kdc"),
)
# A label that gives only a stem finds the first of these, so a pair's JPEG comes before its RAW.
PHOTO_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".tif", ".tiff"),
    *(".bmp", ".gif", ".avif", ".avifs", ".heic", ".heif", ".hif", ".jxl", ".psd", ".psb"),
    *RAW_EXTENSIONS,
)
