// The records that describe a file: HEADER in __init__.py, and PLANE and LAYOUT in layout.py, which explain the fields.

struct Header {
    int width, height, components, restart_interval;
    struct { int across, down; } sampling[3];
    unsigned short quantisation[3][64];
    uint8 huffman[2][2][HUFFMAN_BYTES];
};

struct Plane {
    int64 start;
    int width, height, zoom_x, zoom_y, pitch, block_side, first_block, is_interpolated;
};

struct Layout {
    int64 scan_start, words_start, ends_start, pixels_start;
    int width, height, scan_bytes, units_across, unit_blocks, blocks, interval_blocks, intervals;
    int first_chunk, chunks;
    Plane planes[3];
};

static_assert(sizeof(Header) == HEADER_BYTES && sizeof(Layout) == LAYOUT_BYTES, "the records differ from NumPy's");
