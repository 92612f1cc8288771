//! Types and builders that describe the members of JSON lines, for `rtrace schema`.

use rtrace_syscall::shape::Shape;

/// The schema of the JSON lines that have one value of `type`.
pub struct LineSchema {
    pub name: &'static str,
    pub about: &'static str,
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Member {
    pub key: String,
    pub ty: JsonType,
    pub is_required: bool,
    pub is_nullable: bool,
    pub about: &'static str,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub enum JsonType {
    Integer,
    Real,
    Boolean,
    Word,
    Time,
    Address,
    /// The exact bytes of a string that is not UTF-8.
    Base64,
    Array(Box<JsonType>),
    Object(Vec<Member>),
    /// An object of strings, with keys chosen by the user.
    Tags,
    /// Rows of the syscall table give one key different types. A test checks that this never
    /// happens.
    Conflict,
}

impl JsonType {
    /// The type's name in JSON Schema.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Integer => "integer",
            Self::Real => "number",
            Self::Boolean => "boolean",
            Self::Word | Self::Time | Self::Address | Self::Base64 => "string",
            Self::Array(_) => "array",
            Self::Object(_) | Self::Tags => "object",
            Self::Conflict => "null",
        }
    }

    /// The type of a decoded syscall value. All of its members are optional and nullable.
    pub fn decoded(key: &str, shape: &Shape) -> Self {
        match shape {
            Shape::Integer => Self::Integer,
            Shape::String if key.ends_with("_b64") => Self::Base64,
            Shape::String => Self::Word,
            Shape::Array(element) => Self::Array(Box::new(Self::decoded(key, element))),
            Shape::Object(members) => {
                let member = |(key, shape): (&String, _)| Member {
                    key: key.clone(),
                    ty: Self::decoded(key, shape),
                    is_required: false,
                    is_nullable: true,
                    about: "",
                };
                Self::Object(members.iter().map(member).collect())
            }
            Shape::Conflict => Self::Conflict,
        }
    }

    /// The dotted path and type of each member nested in this type.
    pub fn key_paths(&self) -> Vec<(String, &Self)> {
        match self {
            Self::Array(element) => element.key_paths(),
            Self::Object(members) => members.iter().flat_map(Member::key_paths).collect(),
            _ => Vec::new(),
        }
    }
}

impl Member {
    /// The dotted path and type of this member, and of each member nested in it.
    pub fn key_paths(&self) -> Vec<(String, &JsonType)> {
        let below = self.ty.key_paths().into_iter();
        let below = below.map(|(path, ty)| (format!("{}.{path}", self.key), ty));
        let own = (self.key.clone(), &self.ty);
        [own].into_iter().chain(below).collect()
    }
}

/// A required member. Users read `about` by itself, so it must not rely on other descriptions.
pub fn always(key: &str, ty: JsonType, about: &'static str) -> Member {
    Member {
        key: key.to_owned(),
        ty,
        is_required: true,
        is_nullable: false,
        about,
    }
}

/// An optional member, described as for [`always`].
pub fn maybe(key: &str, ty: JsonType, about: &'static str) -> Member {
    always(key, ty, about).optional()
}

/// The `KEY_b64` member, which holds the exact bytes when the string `key` is not UTF-8.
pub fn exact(key: &str) -> Member {
    maybe(&format!("{key}_b64"), JsonType::Base64, "")
}

pub fn list(element: JsonType) -> JsonType {
    JsonType::Array(Box::new(element))
}

pub fn objects(members: Vec<Member>) -> JsonType {
    list(JsonType::Object(members))
}

impl Member {
    pub fn or_null(mut self) -> Self {
        self.is_nullable = true;
        self
    }

    pub fn optional(mut self) -> Self {
        self.is_required = false;
        self
    }
}
