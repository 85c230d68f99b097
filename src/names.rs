//! Enums with one spelling in flags, scenarios and reports.

/// An enum whose variants each have one spelling, the same in every format.
macro_rules! names {
    ($(#[$meta:meta])* $name:ident, $noun:literal { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),+];

            /// The spelling used in flags, scenarios and reports.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = crate::error::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let names = Self::ALL.iter().map(|known| known.as_str());
                let found = Self::ALL.iter().find(|known| known.as_str() == text.trim());
                let unknown = || Self::Err::new(format!("`{text}` is not {}", $noun)).suggest(text, names);
                found.copied().ok_or_else(unknown)
            }
        }
    };
}

pub(crate) use names;
