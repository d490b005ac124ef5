// Converts each image to greyscale at half size, with one block per row of the result.
KERNEL(HALF) half_grey(const uint8* pixels, float* halves) {
    const uint8* image = own(pixels, SIDE * SIDE * 3);
    int y = 2 * blockIdx.y, x = 2 * threadIdx.x;
    float upper = grey_at(image, y, x) + grey_at(image, y, x + 1);
    float sum = upper + grey_at(image, y + 1, x) + grey_at(image, y + 1, x + 1);
    own(halves, HALF * HALF)[blockIdx.y * HALF + threadIdx.x] = 0.25f * sum;
}
