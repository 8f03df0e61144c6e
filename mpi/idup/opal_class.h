/* Open MPI's object system, as 4.1 and 5.0 lay it out, for code that builds without their internal headers.
 */
#ifndef IDUP_OPAL_CLASS_H
#define IDUP_OPAL_CLASS_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>

typedef void opal_method(void *object);

/* opal_class_t. */
struct opal_class {
    const char *name;
    const struct opal_class *parent;
    opal_method *construct, *destruct;
    int initialized, depth; /* if `initialized` is 0, the next new object renews the lists */
    opal_method **constructors, **destructors; /* of the class and its ancestors, up to a NULL */
    size_t object_size;
};

/* opal_object_t, unless Open MPI is a debugging build. */
struct opal_object {
    const struct opal_class *class;
    atomic_int references;
};

/* As OBJ_RELEASE. */
static inline void opal_release(struct opal_object *object)
{
    if (--object->references)
        return;
    for (opal_method **destruct = object->class->destructors; *destruct; destruct++)
        (*destruct)(object);
    free(object);
}

#endif
