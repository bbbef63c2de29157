#include "image.h"

#include <math.h>
#include <stb_image.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"

/* Axis 0 runs down and axis 1 across. Steps may be negative, which is how a picture is turned. */
typedef struct picture {
    const uint8_t *origin;
    int size[2], channels;
    ptrdiff_t step[2];
} picture;

/* Where a tensor keeps a picture's rows, columns and channels. */
typedef struct axes {
    int rows, channels;
    bool interleaved;
} axes;

bool image_recognise(const uint8_t *bytes, size_t size) {
    return size >= 8 && (!memcmp(bytes, "\x89PNG\r\n\x1a\n", 8) || !memcmp(bytes, "\xff\xd8\xff", 3));
}

static uint32_t number_at(const uint8_t *bytes, int width, bool big_endian) {
    uint32_t number = 0;
    for (int i = 0; i < width; i++)
        number = number << 8 | bytes[big_endian ? i : width - 1 - i];
    return number;
}

static uint32_t tiff_orientation(const uint8_t *tiff, size_t size) {
    enum { ENTRY_SIZE = 12, ORIENTATION_TAG = 0x112 };
    bool big = tiff[0] == 'M';
    size_t at = number_at(tiff + 4, 4, big);
    uint32_t entries = etd_within(at, 2, size) ? number_at(tiff + at, 2, big) : 0;
    for (at += 2; entries && etd_within(at, ENTRY_SIZE, size); entries--, at += ENTRY_SIZE)
        if (number_at(tiff + at, 2, big) == ORIENTATION_TAG)
            return number_at(tiff + at + 8, 2, big);
    return 1;
}

/* Cameras store the sensor's rows, and say in an Exif segment which way is up. */
static uint32_t jpeg_orientation(const uint8_t *bytes, size_t size) {
    for (size_t at = 2; bytes[0] == 0xff && etd_within(at, 4, size) && bytes[at] == 0xff;) {
        size_t length = number_at(bytes + at + 2, 2, true);
        if (bytes[at + 1] == 0xe1 && length >= 16 && etd_within(at + 2, length, size) &&
            !memcmp(bytes + at + 4, "Exif\0", 6))
            return tiff_orientation(bytes + at + 10, length - 8);
        at += 2 + length;
    }
    return 1;
}

static void turn_upright(picture *p, uint32_t orientation) {
    if (orientation < 2 || orientation > 8)
        return;
    if (orientation > 4)
        *p = (picture){p->origin, {p->size[1], p->size[0]}, p->channels, {p->step[1], p->step[0]}};
    uint32_t flips = (orientation - 1) % 4;
    const bool flip[2] = {flips >= 2, flips == 1 || flips == 2};
    for (int axis = 0; axis < 2; axis++) {
        if (flip[axis]) {
            p->origin += p->step[axis] * (p->size[axis] - 1);
            p->step[axis] = -p->step[axis];
        }
    }
}

static etd_status find_axes(const array *a, axes *found, etd_error *err) {
    int first = a->rank == 4 && a->shape[0] == 1, rank = a->rank - first;
    const int64_t *shape = a->shape + first;
    if (rank == 2)
        *found = (axes){0, 1, false};
    else if (rank == 3 && (shape[0] == 1 || shape[0] == 3))
        *found = (axes){first + 1, (int)shape[0], false};
    else if (rank == 3 && (shape[2] == 1 || shape[2] == 3))
        *found = (axes){first, (int)shape[2], true};
    else
        return etd_fail(err, ETD_E_INPUT,
                        "a picture needs an input of one image with 1 or 3 channels, and this one is %s",
                        SHAPE(a));
    if (a->dtype != ETD_UINT8 && !etd_dtype_is_float(a->dtype))
        return etd_fail(err, ETD_E_INPUT, "a picture needs an input of floats or uint8, and this one is %s",
                        etd_dtype_name(a->dtype));
    return ETD_OK;
}

/* Sets the size that the picture is scaled to, and that of the centre which is kept. */
static etd_status choose_sizes(const picture *p, const image_options *o, const int64_t bound[2], bool dynamic,
                               int64_t scaled[2], int64_t kept[2], etd_error *err) {
    kept[0] = o->crop.height ? o->crop.height : bound[0];
    kept[1] = o->crop.width ? o->crop.width : bound[1];
    bool keeps_all = dynamic && !o->crop.width && !o->imagenet;
    double factor = fmax((double)kept[0] / p->size[0], (double)kept[1] / p->size[1]);
    if (o->resize.width)
        factor = (double)o->resize.width / ETD_MIN(p->size[0], p->size[1]);
    else if (keeps_all)
        factor = fmin(1, fmin((double)kept[0] / p->size[0], (double)kept[1] / p->size[1]));
    else if (o->imagenet)
        factor *= 256.0 / 224;
    for (int axis = 0; axis < 2; axis++) {
        int given = axis ? o->resize.width : o->resize.height;
        scaled[axis] =
            o->resize.height ? given : (int64_t)fmin(fmax(1, p->size[axis] * factor + 1e-6), INT32_MAX);
        kept[axis] = keeps_all ? ETD_MIN(scaled[axis], bound[axis]) : kept[axis];
    }
    if (kept[0] < 1 || kept[1] < 1 || kept[0] > scaled[0] || kept[1] > scaled[1])
        return etd_fail(
            err, ETD_E_INPUT,
            "the picture is resized to %lldx%lld, which does not hold the %lldx%lld to be cropped from it",
            (long long)scaled[1], (long long)scaled[0], (long long)kept[1], (long long)kept[0]);
    return ETD_OK;
}

static double filter(double distance, bool bicubic) {
    double x = fabs(distance);
    if (!bicubic)
        return fmax(0, 1 - x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

/* Scales one axis and keeps its centre. The filter widens as the picture shrinks, so nothing aliases.
 * Returns the memory that `p` now shows, or NULL. */
static uint8_t *resample(picture *p, int axis, int64_t scaled, int kept, bool bicubic) {
    int lines = p->size[!axis], channels = p->channels;
    uint8_t *pixels = calloc((size_t)kept * (size_t)lines, (size_t)channels);
    double *weights = malloc((size_t)p->size[axis] * sizeof *weights);
    if (!pixels || !weights) {
        free(pixels);
        free(weights);
        return NULL;
    }
    double ratio = p->size[axis] / (double)scaled, width = fmax(ratio, 1), reach = width * (bicubic ? 2 : 1);
    uint8_t *out = pixels;
    for (int i = 0; i < kept; i++) {
        double centre = (rint((double)(scaled - kept) / 2) + i + 0.5) * ratio, total = 0;
        int first = (int)fmax(0, centre - reach + 0.5), end = (int)fmin(p->size[axis], centre + reach + 0.5);
        for (int k = first; k < end; k++)
            total += weights[k] = filter((k + 0.5 - centre) / width, bicubic);
        for (int line = 0; line < lines; line++) {
            for (int channel = 0; channel < channels; channel++) {
                double sum = 0;
                for (int k = first; k < end; k++)
                    sum += weights[k] * p->origin[line * p->step[!axis] + k * p->step[axis] + channel];
                *out++ = (uint8_t)fmin(255, fmax(0, sum / total + 0.5));
            }
        }
    }
    free(weights);
    p->origin = pixels;
    p->size[axis] = kept;
    p->step[axis] = (ptrdiff_t)lines * channels;
    p->step[!axis] = channels;
    return pixels;
}

static void fill(array *a, const picture *p, const image_options *o, bool interleaved) {
    static const double imagenet_mean[] = {0.485, 0.456, 0.406}, imagenet_std[] = {0.229, 0.224, 0.225};
    size_t area = (size_t)p->size[0] * (size_t)p->size[1], channels = (size_t)p->channels;
    for (size_t c = 0; c < channels && c < 3; c++) {
        double mean = o->has_mean ? o->mean[c] : o->imagenet ? imagenet_mean[c] : 0;
        double std = o->has_std ? o->std[c] : o->imagenet ? imagenet_std[c] : 1;
        size_t i = 0;
        for (int y = 0; y < p->size[0]; y++) {
            for (int x = 0; x < p->size[1]; x++, i++) {
                double value = p->origin[y * p->step[0] + x * p->step[1] + (ptrdiff_t)c];
                array_set(a, interleaved ? i * channels + c : c * area + i,
                          a->dtype == ETD_UINT8 ? value : (value / 255 - mean) / std);
            }
        }
    }
}

etd_status image_parse(const uint8_t *bytes, size_t size, const image_options *options, bool dynamic,
                       array *a, etd_error *err) {
    axes at;
    ETD_TRY(find_axes(a, &at, err));
    int width = 0, height = 0, stored;
    if (size > INT32_MAX)
        return etd_fail(err, ETD_E_LIMIT, "the picture's file is larger than 2 GiB");
    if (stbi_info_from_memory(bytes, (int)size, &width, &height, &stored) &&
        ETD_MAX(width, height) > LARGEST_IMAGE_SIDE)
        return etd_fail(err, ETD_E_LIMIT, "the picture is %dx%d, and the limit is %d a side", width, height,
                        LARGEST_IMAGE_SIDE);
    uint8_t *decoded = stbi_load_from_memory(bytes, (int)size, &width, &height, &stored, at.channels);
    if (!decoded)
        return etd_fail(err, ETD_E_INPUT, "the picture cannot be decoded: %s", stbi_failure_reason());
    picture p = {decoded, {height, width}, at.channels, {(ptrdiff_t)width * at.channels, at.channels}};
    turn_upright(&p, jpeg_orientation(bytes, size));

    int64_t scaled[2], kept[2];
    uint8_t *narrowed = NULL, *finished = NULL;
    etd_status status = choose_sizes(&p, options, a->shape + at.rows, dynamic, scaled, kept, err);
    if (status != ETD_OK)
        goto out;
    memcpy(a->shape + at.rows, kept, sizeof kept);
    narrowed = resample(&p, 1, scaled[1], (int)kept[1], options->bicubic);
    finished = narrowed ? resample(&p, 0, scaled[0], (int)kept[0], options->bicubic) : NULL;
    status = finished ? array_allocate(a, err) : etd_no_memory(err);
    if (status == ETD_OK)
        fill(a, &p, options, at.interleaved);
out:
    free(finished);
    free(narrowed);
    stbi_image_free(decoded);
    return status;
}
