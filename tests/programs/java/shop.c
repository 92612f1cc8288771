// Shop.throughC, which calls back into Java.
#include <jni.h>

JNIEXPORT void JNICALL Java_Shop_throughC(JNIEnv *env, jclass shop, jobject task) {
    jmethodID run = (*env)->GetMethodID(env, (*env)->GetObjectClass(env, task), "run", "()V");
    (*env)->CallVoidMethod(env, task, run);
    (*env)->DeleteLocalRef(env, shop);
}
